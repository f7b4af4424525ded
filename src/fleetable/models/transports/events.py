"""Server-sent events."""

from collections.abc import AsyncIterator


async def server_sent_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the data of each event. Every protocol repeats an event's name inside its data."""
    partial: list[bytes] = []
    data: list[bytes] = []
    async for chunk in chunks:
        partial.append(chunk)
        if b"\n" not in chunk:
            continue
        *lines, rest = b"".join(partial).split(b"\n")
        partial = [rest]
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip() and any(data):
                yield b"\n".join(data).strip()
                data = []
    if (rest := b"".join(partial)).startswith(b"data:"):
        data.append(rest[5:].strip())
    if any(data):
        yield b"\n".join(data).strip()
