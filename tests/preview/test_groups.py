from tests.preview.pages import examples, page
from tests.support.reading import plain
from tests.writers.test_grouped import write_varied


def test_grouped_records_are_shown_like_any_others(tmp_path):
    grouped = write_varied(tmp_path / "grouped", grouped=True)
    apart = write_varied(tmp_path / "apart")
    pictures = page(grouped, tmp_path).pictures()
    assert pictures
    assert plain(pictures) == plain(page(apart, tmp_path).pictures())
    assert examples(grouped) == examples(apart)
