import torch

from draftgate.targets.stock.keyvalue import KeyValueLayer


def step(layer, position):
    row = torch.full((1, 1, 1, 1), float(position))
    return layer.update(row, row)[0]


def test_the_cache_is_copied_a_logarithmic_number_of_times():
    layer, copies = KeyValueLayer(window=None, reserve=0), 0
    keys = step(layer, 0)
    for position in range(1, 4000):
        previous, keys = keys, step(layer, position)
        copies += keys.data_ptr() != previous.data_ptr()
    assert keys.flatten().tolist() == list(range(4000))
    assert copies <= 10


def test_a_window_holds_bounded_memory_after_a_long_prompt():
    layer = KeyValueLayer(window=4, reserve=1000)
    prompt = torch.arange(1000.0).view(1, 1, -1, 1)
    layer.update(prompt, prompt)
    for position in range(1000, 1500):
        keys = step(layer, position)
        assert keys.flatten().tolist() == list(range(position - 3, position + 1))
        assert keys.untyped_storage().nbytes() < 100 * keys.element_size()
