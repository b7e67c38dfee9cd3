import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callgate.domain.distilling import split
from callgate.domain.errors import Refusal

ORDERS = {"orders": [{"id": "A", "total": 5}, {"id": "B", "total": 50}], "note": "one\ntwo\nthree\n", "none": None}


def result(*texts, **fields):
    return {"content": [{"type": "text", "text": text} for text in texts], **fields}


def distil(data, **parameters):
    return split({f"_{name}": value for name, value in parameters.items()})[1].apply(data)


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("$.content[0].type", "text"),
        ("$.content[0].text", json.dumps(ORDERS)),
        ("$.content[0].text.orders[1].id", "B"),
        ("$.orders[0]", ORDERS["orders"][0]),
        ("$.orders[*].id", ["A", "B"]),
        ("$.orders[?@.total > 10].id", ["B"]),
        ("$..total", [5, 50]),
        ("$.none", None),
    ],
)
def test_a_path_reaches_into_json_in_a_text_block(path, data):
    assert dict(distil(result(json.dumps(ORDERS)), jsonpath=path)) == {"data": data, "notes": []}


def test_a_path_reaches_structured_content_and_says_when_it_finds_nothing():
    answer = result("Two orders.", structuredContent=ORDERS)

    assert (
        distil(answer, jsonpath="$.structuredContent.orders[0].id").data
        == distil(answer, jsonpath="$.orders[0].id").data
        == "A"
    )
    assert dict(distil(answer, jsonpath="$.missing")) == {"data": None, "notes": ["_jsonpath matched nothing"]}
    assert distil(answer, jsonpath="$.missing[*]").data == []


@pytest.mark.parametrize("text", ['{"a": "\\ud800 \\ud83d\\ude00 \\\\ud800"}', '{"a": ' + "[" * 500 + "]" * 500 + "}"])
def test_whatever_a_path_finds_can_be_written_out(text):
    found = json.loads(distil(result(text), jsonpath="$.a").model_dump_json())["data"]

    assert found == (None if "[" in text else "\ufffd 😀 \\ud800")


def test_the_three_apply_in_order_and_mark_their_cuts():
    answer = result(json.dumps(ORDERS))

    assert distil(answer, jsonpath="$.note", limit_lines=3).data == ORDERS["note"]
    assert distil(answer, jsonpath="$.note", limit_lines=1).data == "one\n[… 2 more lines]"
    assert distil(answer, jsonpath="$..id", limit_lines=1).data == ["A", "[… 1 more items]"]
    assert dict(distil(answer, truncate_bytes=5, limit_lines=2, jsonpath="$.note")) == {
        "data": "one\nt[… 21 more bytes]",
        "notes": ["_limit_lines cut the data", "_truncate_bytes cut the data"],
    }
    assert distil(answer, jsonpath="$.orders", truncate_bytes=9).data.startswith('[{"id":"A[…')


def test_a_truncated_result_is_still_a_result_and_no_image_is_cut_in_two():
    image = {"type": "image", "mimeType": "image/png", "data": "A" * 1000}
    answer = result("12345", "67890", isError=False, structuredContent={"again": "1234567890"})

    assert distil(answer, truncate_bytes=7).data == result("12345", "67[… 3 more bytes]", isError=False)
    assert distil({"content": [image, image]}, truncate_bytes=1500).data["content"] == [
        image,
        *result("[… 1 more blocks]")["content"],
    ]
    assert dict(distil(answer, truncate_bytes=1000)) == {"data": answer, "notes": []}


@given(st.text("aé€😀"), st.integers(1, 20))
def test_no_character_is_cut_in_half(text, limit):
    kept, marked, _ = distil(result(text), truncate_bytes=limit).data["content"][0]["text"].partition("[…")

    assert text.startswith(kept)
    assert bool(marked) == (len(text.encode()) > limit)
    assert min(limit - 3, len(text.encode())) <= len(kept.encode()) <= limit


@pytest.mark.parametrize(
    "args",
    [
        {"_jsonpath": "orders"},
        {"_jsonpath": "$["},
        {"_jsonpath": 1},
        {"_limit_lines": 0},
        {"_limit_lines": 2**63},
        {"_jsonpath": "$[?@.a==1e999]"},
        {"_limit_lines": True},
        {"_truncate_bytes": 1.5},
    ],
)
def test_a_bad_parameter_is_named(args):
    with pytest.raises(Refusal, match=f"args.{next(iter(args))}"):
        split(args)


def test_a_path_that_asks_for_endless_work_is_given_up():
    path = "$" + f"[{','.join('*' * 80)}]" * 4 + ".missing"

    assert "too much work" in distil(result("x", structuredContent=ORDERS), jsonpath=path).notes[0]
