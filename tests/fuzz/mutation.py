"""Replies that are nearly right."""

EDGE_NUMBERS = (
    *(0, 1, -1, 2, -2, 3, 255, 256, 257, 1024, 1025, 16383, 16384, 5 << 20, (5 << 20) + 1),
    *(sign * (1 << bits) + step for sign in (1, -1) for bits in (31, 32, 53, 62, 63, 64)
      for step in (-1, 0, 1)),
)  # fmt: skip
_FRAGMENTS = (b"\r", b"\n", b"\r\n", b"\0", b"\xff", b" ", b"0", *(bytes([c]) for c in b"+-:$*_%>"))
_ERRORS = (
    *(b"", b"ERR", b"LOADING", b"BUSY ", b"TRYAGAIN", b"CLUSTERDOWN", b"NOSCRIPT", b"NOAUTH"),
    *(b"READONLY ", b"CROSSSLOT", b"NOPERM", b"OOM", b"ERR non local key", b"ERR " + b"x" * 400),
)
_TEXTS = (b"", b"OK", b"message", b"subscribe", b"sunsubscribe", b"role:slave", b",state=online")


def bulk(text):
    return b"$%d\r\n%s\r\n" % (len(text), text)


def _scalar(random):
    match random.randrange(6):
        case 0:
            return b"-%s\r\n" % random.choice(_ERRORS)
        case 1:
            return bulk(random.choice([*_TEXTS, random.randbytes(random.randrange(20))]))
        case 2:
            return random.choice([b"+OK\r\n", b"$-1\r\n", b"*-1\r\n"])
    return b":%d\r\n" % random.choice([random.choice(EDGE_NUMBERS), random.randrange(-3, 3)])


def some_reply(random):
    if random.random() < 0.5:
        return _scalar(random)
    count = random.choice([0, 1, 1, 1, 2, 3, 3, 4, 9])
    return b"*%d\r\n" % count + b"".join(_scalar(random) for _ in range(count))


def mutated(random, data):
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randint(0, len(data))
        end = start + random.choice([0, 0, 1, 1, 2, 8, len(data)])
        match random.randrange(6):
            case 0:
                patch = random.randbytes(1)
            case 1:
                patch = random.choice(_FRAGMENTS)
            case 2:
                patch = b"%d" % random.choice(EDGE_NUMBERS)
            case 3:
                patch = some_reply(random)
            case 4:
                patch = data[start:end] * 2
            case 5:
                patch = b""
        data = data[:start] + patch + data[end:]
    return data
