"""The server guesses ahead by default, and answers as it would without."""

from oracle import real
from serving import serving


def test_a_seeded_reply_is_the_same_in_fewer_steps():
    prompt, options = "The three primary colours are", {"max_tokens": 40, "temperature": 0.9, "seed": 3}
    replies, steps = [], []
    for flags in (["--draft", "none"], []):
        with serving("gpt2", *flags) as server:
            reply = server.client.completions.create(model="gpt2", prompt=prompt, top_p=0.95, **options)
            replies.append(reply.choices[0].text)
            steps.append(server.health()["steps"])
    assert replies == [real("gpt2").generate(prompt, **options).text] * 2
    assert steps[1] < steps[0] / 2
