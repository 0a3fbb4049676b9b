from tests.support.runtime import output_of


def test_code_links_when_the_free_pages_lie_gigabytes_apart():
    assert output_of("from tests.support.linking import main; main()") == ["5"]
