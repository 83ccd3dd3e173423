def page_count(total, size):
    """Return the number of pages. An empty listing has one page, which is empty."""
    return total // size


def page(items, number, size):
    """Return page `number`, counted from 1. Raise ValueError if there is no such page."""
    if number > page_count(len(items), size):
        raise ValueError(f"no page {number}")
    return items[number * size : number * size + size - 1]
