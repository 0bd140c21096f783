"""Small files, written for the tests."""

import io
import itertools

import xlsxwriter

_numbers = itertools.count()


def workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yy", "strings_to_formulas": False}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return content.getvalue()


def parquet(frame):
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


def saved(folder, content, name="file.csv"):
    path = folder / str(next(_numbers)) / name
    path.parent.mkdir()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


STEPS = (
    "Row\tAnon Student Id\tProblem Hierarchy\tProblem Name\tStep Name\tFirst Transaction Time\tStep Duration (sec)"
    "\tCorrect First Attempt\tIncorrects\tHints\tKC(Rules)\tKC(Other)\n"
    '1\tada\tUnit 1, Section 1-1\tP1\t"x" = 2\t2006-10-26 09:52:30.0\t92\t0\t2\t1\tdivide~~[rule: a; {b, c}]\tz\n'
    '2\tada\tUnit 1, Section 1-1\tP2\t"x" = 2\t2006-10-26 09:53:41.0\t.\t1\t0\t0\t\tz\n'
)
MOODLE = (
    "Last name,First name,ID number,Email address,Status,Started,Completed,Grade/3.00,Q. 1 /1.00,Q. 2 /2.00\n"
    "Lovelace,Ada,42,ada@example.org,Finished,12 February 2021  1:03 PM,12 February 2021  1:30 PM,2.00,1.00,1.00\n"
    "Lovelace,Ada,42,ada@example.org,Finished,13 February 2021  9:00 AM,13 February 2021  9:30 AM,2.00,-,2.00\n"
    "Okri,Ben,,ben@example.org,In progress,14 February 2021  9:00 AM,-,-,1.00,-\n"
    "Overall average,,,,,,,2.00,0.50,1.50\n"
)
