"""No chat template can run for ever or fill the memory, and honest ones give what Jinja gives."""

import tracemalloc

import pytest
import tokenizers
from transformers.utils.chat_template_utils import render_jinja_template

from cutaway import CutawayError
from cutaway.checkpoints.tokenizers.chat_template import ChatTemplate
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer

HI = [{"role": "user", "content": "Hi"}]
BIG = "{% set big = 'x' * 500000 %}"
MANY = "{% for i in range(100000) %}{% for j in range(100000) %}BODY{% endfor %}{% endfor %}"


def often(body):
    return MANY.replace("BODY", body)


def doubled(start, step, then=""):
    return f"{{% set ns = namespace(x={start}) %}}{{% for i in range(90) %}}{{% set ns.x = {step} %}}" + (
        "{% endfor %}" + then
    )


GREEDY = {
    "nested loops": often(""),
    "a loop's filter": often("").replace("100000) %}{% end", "100000) if false %}{% end"),
    "a recursive loop": "{% for i in [1, 2] recursive %}{{ loop([1, 2]) if loop.depth < 60 }}{% endfor %}",
    "a branching macro": "{% macro f(n) %}{{ f(n-1) ~ f(n-1) if n }}{% endmacro %}{{ f(60) }}",
    "an endless macro": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "output": often("x" * 1000),
    "captured output": BIG + "{% set all %}" + often("{{ big }}") + "{% endset %}",
    "a filter block": BIG
    + "{% set all %}"
    + often("{% filter d(big, true) %}{% endfilter %}")
    + "{% endset %}",
    "text times": "{{ 'x' * 10**10 }}",
    "times a list": "{{ (10**10 * [0]) | length }}",
    "a list of one text": BIG + "{{ [big] * 100000 }}",
    "a power": "{{ 9 ** (9 ** 9) }}",
    "a power while compiling": "{% autoescape 9 ** (9 ** 9) > 1 %}{% endautoescape %}",
    "a filter while compiling": "{% autoescape 'x' | center(10000000000) %}{% endautoescape %}",
    "squaring": doubled("3", "ns.x * ns.x"),
    "doubling by +": doubled("'x'", "ns.x + ns.x"),
    "doubling by ~": doubled("'x'", "ns.x ~ ns.x"),
    "doubling a list": doubled("[1]", "ns.x + ns.x"),
    "doubling by escapes": doubled("'\\\\'", "ns.x | tojson"),
    "printing nested lists": doubled("[1]", "[ns.x, ns.x]", "{{ ns.x }}"),
    "raising nested lists": doubled("[1]", "[ns.x, ns.x]", "{{ raise_exception(ns.x) }}"),
    "comparing nested lists": doubled(
        "([1], [1])", "([ns.x[0]] * 2, [ns.x[1]] * 2)", "{{ ns.x[0] == ns.x[1] }}"
    ),
    "hashing nested tuples": doubled("(1,)", "(ns.x, ns.x)", "{{ {ns.x: 1} | length }}"),
    "looking up nested tuples": doubled("(1,)", "(ns.x, ns.x)", "{{ {}[ns.x] }}"),
    "nested tuples as keys": doubled("(1,)", "(ns.x, ns.x)", "{{ dict([(ns.x, 1)]) | length }}"),
    "nested tuples as attributes": doubled("(1,)", "(ns.x, ns.x)", "{{ 1 | attr(ns.x) }}"),
    "hoarding": BIG + "{% set ns = namespace(x=0) %}" + often("{% set ns.x = [ns.x, big + 'y'] %}"),
    "hoarding slices": BIG + "{% set ns = namespace(x=0) %}" + often("{% set ns.x = [ns.x, big[1:]] %}"),
    "searching": BIG + often("{% if 'y' in big %}{% endif %}"),
    "stripping": BIG + "{{ big.strip('y' * 400000 + 'x') }}",
    "center": "{{ 'x' | center(10000000000) }}",
    "center through map": "{{ ['x'] | map('center', 10000000000) | list }}",
    "ljust": "{{ 'x'.ljust(10000000000) }}",
    "expandtabs": "{{ ('\t' * 9999).expandtabs(999999) }}",
    "translate": BIG + "{{ big.translate({120: big}) }}",
    "to_bytes": "{{ (1).to_bytes(10000000000, 'big') }}",
    "indent": "{{ ('a\n' * 9999) | indent(999999) }}",
    "replace": BIG + "{{ big | replace('x', big) }}",
    "replace by keywords": BIG + "{{ big | replace(new=big, old='') }}",
    "the method replace": BIG + "{{ big.replace('', big) }}",
    "join": BIG + "{{ range(99999) | map('string') | join(big) }}",
    "the method join": BIG + "{{ big.join(big) }}",
    "joining attributes": BIG + "{{ ([namespace(x=big)] * 99999) | join(attribute='x') }}",
    "a width in %": "{{ '%9999999999d' % 1 }}",
    "a precision in format": "{{ '%.999999999f' | format(1.0) }}",
    "a star in %": "{{ '%*d' % (9999999999, 1) }}",
    "a repeated key in %": BIG + "{{ ('%(a)s' * 99999) % {'a': big} }}",
    "a width in a test": "{{ '%9999999999d' is odd }}",
    "a width in braces": "{{ '{:9999999999}'.format(1) }}",
    "a width from arguments": "{{ '{0:{1}{1}{1}}'.format(1, 999) }}",
    "a repeated field": BIG + "{{ ('{0}' * 99999).format(big) }}",
    "batch": "{{ [1] | batch(10000000000, 0) | list }}",
    "slice": "{% for part in [1] | slice(10000000000) %}{% endfor %}",
    "sum": "{{ ([[0] * 3] * 80000) | sum(start=[]) | length }}",
    "round": "{{ 1.5 | round(999999, 'ceil') }}",
    "tojson": "{{ ([0] * 9999) | tojson(indent=999999) }}",
    "wordwrap": BIG + "{{ big | wordwrap(1, wrapstring=big) }}",
    "lipsum": "{{ lipsum(10000000000) }}",
    "many branches": "".join(f"{{% if a{n} %}}{{% set b{n} = 1 %}}{{% endif %}}" for n in range(4500)),
}

# Each does what some family's real template does.
HONEST = {
    "turns": """
        {%- if messages[0]['role'] == 'system' %}{% set rest = messages[1:] %}
        {%- else %}{% set rest = messages %}
        {%- endif %}
        {%- for message in rest %}
            {%- if (message.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Alternate') }}
            {%- endif %}
            {{- '<|head|>' + message['role'] + '<|/head|>\n\n' + message.content | trim + '<|end|>' }}
            {%- if 'tool_calls' in message %}{{ message.tool_calls | tojson(indent=4) }}{% endif %}
        {%- endfor %}""",
    "reasoning": """
        {%- set ns = namespace(last=messages | length - 1, open=true) %}
        {%- for message in messages[::-1] %}
            {%- if ns.open and message.role == 'user' and not message.content.startswith('<r>') %}
                {%- set ns.open = false %}{% set ns.last = (messages | length - 1) - loop.index0 %}
            {%- endif %}
        {%- endfor %}
        {%- for message in messages %}
            {%- set content = message.content.split('</think>')[-1].lstrip('\n') %}
            {%- if loop.first or messages[loop.index0 - 1].role != 'tool' %}{{ message.role }}{% endif %}
            {%- generation %}{{ content.replace('\r\n', '\n') ~ (loop.index0 > ns.last) }}{% endgeneration %}
        {%- endfor %}""",
    "last user": """
        {%- set users = messages | selectattr('role', 'equalto', 'user') | list %}
        {%- for message in messages if message.role in ['user', 'assistant'] %}
            {%- if message == users[-1] %}[LAST]{% endif %}
            {%- for key, value in message.items() if key != 'role' %}{{ '{}: {}'.format(key, value) }}
            {%- endfor %}{{ '[Round %d]' % loop.index }}{{ '%s' | format(message.get('name', '')) }}
        {%- endfor %}{{ users | map(attribute='role') | unique | join(', ') | title }}""",
    "accumulating": """
        {%- macro turn(message) %}{{ message.role | upper }}:\n{{ message.content | indent(2) }}{% endmacro %}
        {%- set ns = namespace(text='', roles=[]) %}
        {%- for message in messages %}
            {%- set ns.text = ns.text + turn(message) + '\n' %}{% set ns.roles = ns.roles + [message.role] %}
        {%- endfor %}
        {%- set whole %}{{ ns.text }}{% endset %}{{ whole }}{{ ns.roles | length }}{{ '=' * 20 }}
        {{- '<' + messages[0] | dictsort | tojson | safe }}{{ 2 ** 10 }}{{ 2.567 | round(2) }}""",
}


def template(source):
    return ChatTemplate(
        Tokenizer(tokenizers.Tokenizer(tokenizers.models.BPE()), {"chat_template": source}), "it"
    )


def conversation(turns, words):
    return [
        {"role": ("user", "assistant")[turn % 2], "content": f" Turn {turn}: 100% {{é}}\n" + "word " * words}
        for turn in range(turns)
    ]


@pytest.mark.parametrize("trick", GREEDY)
def test_a_greedy_template_is_refused(trick):
    with pytest.raises(
        CutawayError, match=r"more than [\d,]+ (steps|char|bits|bytes)|too deeply|at most|lipsum"
    ):
        template(GREEDY[trick]).render(HI)


@pytest.mark.parametrize("trick", ["hoarding", "doubling a list", "captured output", "replace", "center"])
def test_it_is_refused_before_it_takes_much_memory(trick):
    greedy = template(GREEDY[trick])
    tracemalloc.start()
    with pytest.raises(CutawayError):
        greedy.render(HI)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_a_namespace_does_not_print_what_it_holds():
    assert len(template(doubled("1", "namespace(a=ns.x, b=ns.x)", "{{ ns.x }}")).render(HI)) < 100


@pytest.mark.parametrize(("turns", "words"), [(1, 1), (1500, 30), (3, 300_000)])
@pytest.mark.parametrize("style", HONEST)
def test_an_honest_template_gives_what_it_gives_in_transformers(style, turns, words):
    messages = conversation(turns, words)
    [expected], _ = render_jinja_template([messages], chat_template=HONEST[style])
    assert template(HONEST[style]).render(messages, prompt=False) == expected


def test_a_template_may_look_back_over_every_earlier_message():
    source = """{% for message in messages %}{% set ns = namespace(found=false) %}
        {% for turn in range(loop.index0 - 1, -1, -1) %}{% if not ns.found %}{% set ns.found = true %}
        {{ messages[turn].role }}{% endif %}{% endfor %}{% endfor %}"""
    assert template(source).render(conversation(501, 1)).split() == ["user", "assistant"] * 250
