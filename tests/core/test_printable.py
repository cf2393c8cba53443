from gpuroom_core.text import printable


def test_ordinary_spaces_stay_spaces_but_line_breaks_and_invisible_marks_do_not():
    assert printable("a\u3000b\xa0c\u202fd") == "a b c d"
    assert printable("\t\x85\u2028\u200b\u202e") == r"\t\x85\u2028\u200b\u202e"
