"""Several calls at once, with asyncio. Run `callgate dev`, and set CALLGATE_KEY=demo-agent-key."""

import asyncio

from callgate.client import AsyncClient, errors


async def describe(callgate: AsyncClient, order_id: str) -> str:
    try:
        found = await callgate.call("shop.lookup_order", {"order_id": order_id})
    except errors.ToolError as error:
        return f"{order_id}: {error}"
    return f"{order_id}: {found.structured['item']}"


async def main() -> None:
    async with AsyncClient() as callgate:
        print(*await asyncio.gather(*(describe(callgate, each) for each in ("A-1001", "A-1002", "B-7"))), sep="\n")


asyncio.run(main())
