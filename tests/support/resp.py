"""Splitting a RESP stream into frames while keeping their exact bytes."""


class _Incomplete(Exception):
    pass


class Framer:
    def __init__(self):
        self._buffer = b""

    def feed(self, data):
        """Return `(bytes, value)` for each frame that `data` completes. Scalars stay bytes."""
        buffer = self._buffer + data
        frames = []
        start = 0
        while True:
            try:
                value, end = _parse(buffer, start)
            except _Incomplete:
                self._buffer = buffer[start:]
                return frames
            frames.append((buffer[start:end], value))
            start = end


def _parse(buffer, start):
    line_end = buffer.find(b"\r\n", start)
    if line_end < 0:
        raise _Incomplete
    kind, line, end = buffer[start], buffer[start + 1 : line_end], line_end + 2
    if kind in b"$=!" and line != b"-1":
        body_end = end + int(line)
        if len(buffer) < body_end + 2:
            raise _Incomplete
        return buffer[end:body_end], body_end + 2
    if kind in b"*>~%":
        items = []
        for _ in range(int(line) * (2 if kind in b"%" else 1)):
            item, end = _parse(buffer, end)
            items.append(item)
        return items, end
    return line, end


def encode(*args):
    return b"*%d\r\n" % len(args) + b"".join(b"$%d\r\n%s\r\n" % (len(arg), arg) for arg in args)
