import pytest

from ssmlab.errors import UserError
from ssmlab.io.points import read_points


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,2\n30,-4\n",
        "\ufeffName, Y, X\r\n\r\na, 2, 1.5\r\nb, -4, 3e1\r\n,,\r\n",
        "x;y;\n1,5;2;\n30;-4;\n",
        "1.5\t2\n30\t-4",
        "1.5  2\n30 -4\n",
    ],
)
def test_as_people_save_them(text, tmp_path):
    (tmp_path / "p.csv").write_bytes(text.encode())
    assert read_points(tmp_path / "p.csv").xy.tolist() == [[1.5, 2], [30, -4]]


@pytest.mark.parametrize(
    "text", ["", "x,y\n", "row,col\n1,2\n", "1,2,3\n4,5,6\n", "x,y\n1,nan\n", "x,y\n1,5,2,5\n", "x,y\n1\n"]
)
def test_doubtful_tables_are_refused(text, tmp_path):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(UserError, match=r"p\.csv"):
        read_points(tmp_path / "p.csv")
