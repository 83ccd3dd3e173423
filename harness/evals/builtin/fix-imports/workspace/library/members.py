from library.loans import Loan

LOAN_DAYS = 21


class Member:
    def __init__(self, name, loans=[]):
        self.name, self.loans = name, loans

    def borrow(self, title):
        self.loans.append(Loan(self, title))

    def report(self):
        """List this member's own loans."""
        return f"{self.name}: {', '.join(map(str, self.loans)) or 'nothing'}"
