"""Analyses of a model: traces, the logit lens, direct contributions, patching, routing and cost.

Each works from the model's tree, so none has code for a particular model family.
"""
