"""Lists that span several partitions of an index, in the order of the index's `position`."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from callgate.aws.dynamo import Item, Table

T = TypeVar("T")


def merged(
    table: Table, index: str, partitions: Iterable[str], *, after: str | None, descending: bool, page_size: int
) -> Iterator[Item]:
    """The index `by_x` has the partition key `x_key`."""
    condition = f"#{index.removeprefix('by_')}_key = :partition"
    if after:
        condition += f" AND #position {'<' if descending else '>'} :after"
    bound = {"after": after} if after else {}
    queries = [
        table.query(condition, index=index, descending=descending, page_size=page_size, partition=partition, **bound)
        for partition in partitions
    ]
    return heapq.merge(*queries, key=lambda item: str(item["position"]), reverse=descending)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk
