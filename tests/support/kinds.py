"""How to make each kind of lock: `KINDS[label](client, name, **options)`."""

from functools import partial


def _plain(client, name, **options):
    return client.get_lock(name, **options)


def _fair(client, name, **options):
    return client.get_fair_lock(name, **options)


def _read(client, name, **options):
    return client.get_read_write_lock(name, **options).read


def _write(client, name, **options):
    return client.get_read_write_lock(name, **options).write


def _multi(client, name, other=None, **options):
    """Its members are given by name. With options, the one called `name` is a lock object."""
    other = other or f"{name}:other"
    if options:
        return client.get_multi_lock(other, client.get_lock(name, **options))
    return client.get_multi_lock(name, other)


def _striped(client, name, key="key"):
    return client.get_striped_lock(name, stripes=4).for_key(key)


def _semaphore(client, name, permits=1, **options):
    return client.get_semaphore(name, permits, **options)


KINDS = {
    "plain": _plain,
    "fenced": partial(_plain, fenced=True),
    "fair": _fair,
    "fenced fair": partial(_fair, fenced=True),
    "read": _read,
    "write": _write,
    "multi": _multi,
    "striped": _striped,
    "semaphore": _semaphore,
}


def kinds(*labels, **options_by_label):
    """Part of the table. `fair={"fenced": True}` gives that kind default options."""
    assert options_by_label.keys() <= set(labels)
    return {label: partial(KINDS[label], **options_by_label.get(label, {})) for label in labels}
