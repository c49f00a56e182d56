import random

from airflow_dwdeps.cli import output


def test_a_table_that_fits_is_laid_out_as_rich_would(capsys):
    rng = random.Random(0)
    cells = ["", "a", "sales.orders", "订单", ("failed", "red"), "[red]", "\x1b[0m", "a b", "x\ny"]
    for _ in range(60):
        headings = ["NODE", "S", "WHY NOT"][: rng.randint(1, 3)]
        rows = [rng.choices(cells, k=len(headings)) for _ in range(rng.randint(0, 3))]
        output._print_folded(headings, rows)
        expected = capsys.readouterr().out
        output.print_table(headings, rows)
        assert capsys.readouterr().out == expected
