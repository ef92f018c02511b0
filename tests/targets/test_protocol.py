from draftgate.targets.protocol import Block

TREE = Block([10, 11, 12, 13, 14], [-1, 0, 0, 2, 1])


def test_a_tree_knows_each_rows_depth_and_path():
    assert TREE.depths() == [0, 1, 1, 2, 2]
    assert TREE.path(3) == [0, 2, 3]
    assert not TREE.is_chain
    assert Block.chain([1, 2, 3]).is_chain


def test_a_row_sees_its_ancestors_and_itself():
    seen = [row.nonzero().flatten().tolist() for row in TREE.visibility()]
    assert seen == [[0], [0, 1], [0, 2], [0, 2, 3], [0, 1, 4]]
