set -e
python3 -I - <<'EOF'
from pathlib import Path
file = Path("library/members.py")
text = file.read_text().replace("from library.loans import Loan\n\n", "")
text = text.replace("        self.loans.append", "        from library.loans import Loan\n\n        self.loans.append")
file.write_text(text.replace("loans=[]", "loans=()").replace("name, loans\n", "name, list(loans)\n"))
EOF
