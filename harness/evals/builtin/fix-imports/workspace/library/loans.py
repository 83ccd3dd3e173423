from library.members import LOAN_DAYS, Member


class Loan:
    def __init__(self, member, title):
        if not isinstance(member, Member):
            raise TypeError("only members can borrow")
        self.title, self.days = title, LOAN_DAYS

    def __str__(self):
        return f"{self.title} for {self.days} days"
