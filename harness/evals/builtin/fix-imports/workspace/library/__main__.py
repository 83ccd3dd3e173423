from library.members import Member

ann, ben = Member("Ann"), Member("Ben")
ann.borrow("Emma")
print(ann.report())
print(ben.report())
