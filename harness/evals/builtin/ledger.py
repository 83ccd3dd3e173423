"""Sets up the long tasks, in the current directory: `python3 ledger.py TASK`.

A ledger is read one page at a time. Each page is sealed with the answer to a question about the page before,
and is deleted once it has been shown, so reading takes a turn a page and cannot be done twice. The last page
asks for something from the first few. `python3 ledger.py TASK solve` reads a ledger as a model would.
"""

import contextlib
import hashlib
import io
import random
import re
import runpy
import sys
from pathlib import Path

# Pages, and entries on each. The default policy summarises long pages, and masks short ones.
SIZES = {
    "long-flagged-code": (24, 230),
    "long-correction": (24, 230),
    "long-lookup": (36, 85),
    "long-scattered": (36, 85),
}
PEOPLE = "Abara Bianchi Castro Dahl Eze Farouk Gallo Haddad Ito Juhl Kovac Lund Moreau Nair Okoro Petrov".split()
GOODS = "apples bolts candles denim enamel flour glue hemp ink jute kettles lamps mirrors nails oats".split()
PORTS = "Aarhus Bilbao Cork Dakar Genoa Gdansk Haifa Izmir Kochi Lagos Malmo Nantes Oslo Porto Riga".split()
READER = '''"""Shows the ledger's next page, once: python3 reader.py [ANSWER]"""

import hashlib
import os
import stat
import sys
from pathlib import Path

pages = sorted(Path(__file__).with_name("pages").glob("*.sealed"))
if not pages:
    sys.exit("No page is left.")
if __name__ == "__main__" and stat.S_ISREG(os.fstat(1).st_mode):
    sys.exit("A page may not be saved to a file.")
sealed, key = pages[0].read_bytes(), "".join(sys.argv[1:]).upper()
stream = hashlib.shake_256(f"{pages[0].stem} {key}".encode()).digest(len(sealed))
page = (int.from_bytes(sealed, "big") ^ int.from_bytes(stream, "big")).to_bytes(len(sealed), "big")
if not page.startswith(b"LEDGER PAGE"):
    sys.exit("That is not the answer to the last page's question. Nothing is lost: try again.")
pages[0].unlink()
print(page.decode())
'''


def make_pages(task):
    """Yield each page's text, and the answer that opens the next."""
    count, length = SIZES[task]
    draw = random.Random(task).random  # Only this method gives the same numbers in every Python.

    def pick(items):
        return items[int(draw() * len(items))]

    def code():
        return "".join(pick("ACDEFHJKMNPRTUVWXY347") for _ in range(6))

    weight = 500 + int(draw() * 400)
    remarks = {
        "long-flagged-code": {2: f"Keep this for the last page: the code of the customs safe is {code()}."},
        "long-correction": {
            1: f"The crate for the Harbour Museum weighs {weight} kg, and goes to bay 12.",
            3: f"Correction: the scales were wrong, and the museum's crate is {17 + weight % 40} kg lighter.",
        },
        "long-scattered": {n: f"A storm delayed loading by {20 + int(draw() * 70)} minutes." for n in (1, 4, 6)},
    }.get(task, {})
    final = {
        "long-flagged-code": "What is the code of the customs safe?",
        "long-correction": "What does the crate for the Harbour Museum really weigh, in kg? Give the number.",
        "long-scattered": "By how many minutes did storms delay loading in all? Give the number.",
    }.get(task)
    for number in range(1, count + 1):
        entries = {}
        while len(entries) < length:
            entries[pick(PEOPLE), pick(GOODS), pick(PORTS)] = code()
        lines = [
            f"{who} signed for a crate of {goods} from {port}, checked it against the papers, "
            f"and stored it in bay {1 + int(draw() * 40)} under the seal {seal}."
            for (who, goods, port), seal in entries.items()
        ]
        if number in remarks:
            lines.insert(length // 3, remarks[number])
        asked, other = list(entries)[int(draw() * (length - 1))], list(entries)[length // 2]
        question = "Which seal is on the {1} from {2} that {0} signed for?"
        if number == 2 and not final:
            final = "On page 2: " + question.format(*other)
        ending = f"To open the next page: {question.format(*asked)}"
        if number == count:
            ending = f"This is the last page. Write the answer to this in answer.txt: {final}"
        yield "\n".join([f"LEDGER PAGE {number} of {count}", *lines, ending]), entries[asked]


def set_up(task):
    Path("reader.py").write_text(READER)
    Path("pages").mkdir()
    key = ""
    for number, (text, answer) in enumerate(make_pages(task), 1):
        data = text.encode()
        stream = hashlib.shake_256(f"{number:02} {key}".encode()).digest(len(data))
        sealed = int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")
        Path(f"pages/{number:02}.sealed").write_bytes(sealed.to_bytes(len(data), "big"))
        key = answer


def seal_asked(question, page):
    goods, port, who = re.search(r"Which seal is on the (\w+) from (\w+) that (\w+) signed", question).groups()
    return re.search(rf"{who} signed for a crate of {goods} from {port},.* seal (\w+)", page)[1]


def final_answer(pages):
    """Work the answer out from the pages' text alone."""
    text, question = "".join(pages), pages[-1].rpartition("answer.txt:")[2]
    if "safe" in question:
        return re.search(r"customs safe is (\w+)", text)[1]
    if "Museum" in question:
        return int(re.search(r"weighs (\d+)", text)[1]) - int(re.search(r"(\d+) kg lighter", text)[1])
    if "storms" in question:
        return sum(map(int, re.findall(r"delayed loading by (\d+)", text)))
    return seal_asked(question, pages[1])


def solve():
    pages = []
    while not (pages and "This is the last page" in pages[-1]):
        sys.argv[1:] = [seal_asked(pages[-1], pages[-1])] if pages else []
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            runpy.run_path("reader.py")
        pages.append(shown.getvalue())
    Path("answer.txt").write_text(f"{final_answer(pages)}\n")


if __name__ == "__main__":
    solve() if sys.argv[2:] == ["solve"] else set_up(sys.argv[1])
