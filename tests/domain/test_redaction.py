import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate.domain.errors import Refusal
from callgate.domain.redaction import REDACTED, Redactor, scrub

redactor = Redactor(["SSN"])

values = st.recursive(
    st.none() | st.integers() | st.text("ab{["),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from("xyz"), inner, max_size=3)
        | st.builds(
            lambda key, rest: {key: "s3cret", "rest": rest}, st.sampled_from(["Token", "ssn", "API_KEY"]), inner
        )
        | st.lists(inner, max_size=2).map(json.dumps)
    ),
    max_leaves=12,
)


@given(values)
def test_no_secret_survives_and_an_untouched_view_restores_to_the_original(value):
    shown = redactor.redact(value)

    assert "s3cret" not in json.dumps(shown)
    assert ("s3cret" in redactor.secrets_in(value)) == ("s3cret" in json.dumps(value))
    assert redactor.restore(shown, value) == value


@pytest.mark.parametrize("text", ['{"a":  1}', "{not json", "[1, 2", '"token"', "tokens: 5"])
def test_text_without_secrets_is_left_as_it_was_written(text):
    assert redactor.redact({"body": text}) == {"body": text}


@pytest.mark.parametrize(
    "text",
    [
        ' {"auth": {"user": "s3cret"}}',
        '{"a": {"token": "s3cret"}, "a": 1}',
        '{"\\u0074oken": "s3cret", "odd": "\\ud800"}',
        "[" * 200 + '{"token": "s3cret"}' + "]" * 200,
    ],
)
def test_json_in_text_is_redacted_however_it_is_spelt(text):
    assert b"s3cret" not in redactor.redact(text).encode()


def test_an_edit_inside_json_text_keeps_its_secret():
    original = {"body": '{"to": "A", "token": "t"}'}
    edited = {"body": redactor.redact(original)["body"].replace("A", "B")}

    assert json.loads(redactor.restore(edited, original)["body"]) == {"to": "B", "token": "t"}


def test_list_items_keep_their_own_secrets_when_others_are_removed_or_moved():
    original = [{"to": name, "token": f"token of {name}"} for name in "ABC"]
    a, b, c = redactor.redact(original)

    assert redactor.restore([c, a], original) == [original[2], original[0]]
    assert redactor.restore([b, a, c], original) == [original[1], original[0], original[2]]
    assert redactor.restore([a, b | {"note": 1}, c], original)[1] == original[1] | {"note": 1}
    with pytest.raises(Refusal, match="unclear which"):
        redactor.restore([b | {"note": 1}, c], original)


def test_a_secret_cannot_be_moved_into_view():
    with pytest.raises(Refusal, match=r"args\.memo"):
        redactor.restore({"memo": REDACTED}, {"token": "t", "memo": "m"})


def test_scrubbing_finds_quoted_secrets_and_spares_innocent_text():
    secrets = {'a"b\\c', "12", "4242"}

    assert scrub(['got "a\\"b\\\\c"', "pin 12 of 1200", 4242, 7], secrets) == [
        f'got "{REDACTED}"',
        f"pin {REDACTED} of 1200",
        REDACTED,
        7,
    ]


def test_text_that_would_take_too_long_to_scrub_is_hidden_whole():
    secrets = {str(n) for n in range(1000)}

    assert scrub([" ".join(secrets) * 50, True], secrets) == [REDACTED, True]
    assert scrub(["no digits " * 20_000], secrets) == ["no digits " * 20_000]
