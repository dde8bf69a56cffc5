"""The model types that Cutaway reads and writes."""

from cutaway.checkpoints.families import bart, bert, gpt2, llama, starcoder2, t5

FAMILIES = {
    family.model_type: family
    for family in (
        gpt2.GPT2,
        bert.BERT,
        bert.ROBERTA,
        bert.XLM_ROBERTA,
        bert.DISTILBERT,
        bert.MPNET,
        llama.LLAMA,
        llama.MISTRAL,
        llama.QWEN2,
        llama.QWEN3,
        llama.MIXTRAL,
        llama.QWEN3_MOE,
        llama.GRANITE_MOE,
        starcoder2.STARCODER2,
        t5.T5,
        bart.BART,
        bart.MARIAN,
    )
}
