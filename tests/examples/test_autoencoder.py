import numpy as np
import pytest
import yaml

import beam_jobs
from examples import autoencoder

FIRST_ID = 2**24  # from here on, float32 has only the even numbers


@pytest.fixture(scope="module")
def digits(bundled, tmp_path_factory):
    """A dataset of 200 digits with large ids, and their images in input order."""
    folder = tmp_path_factory.mktemp("digits")
    rows = np.loadtxt(bundled.data / "mnist_5k.csv.gz", delimiter=",", dtype=int)[::25]
    np.savetxt(folder / "digits.csv", rows, fmt="%d", delimiter=",")
    job = yaml.safe_load((bundled.folder / "ids.yaml").read_text())
    job["input"]["path"] = str(folder / "digits.csv")
    beam_jobs.run(job | {"ids": {"start": FIRST_ID}, "output": str(folder / "out")})
    return folder / "out", (rows[:, :-1].reshape(-1, 28, 28) / 255).astype(np.float32)


def test_the_loss_tells_apart_ids_that_float32_does_not(digits):
    path, images = digits
    odd_ids = np.arange(FIRST_ID + 1, FIRST_ID + len(images), 2)
    assert not np.isin(odd_ids.astype(np.float32).astype(np.int64), odd_ids).any()

    model = autoencoder.train(path, epochs=1, ignored=odd_ids)

    errors = np.square(model(images).numpy() - images).mean(axis=(1, 2))
    np.testing.assert_allclose(model.example_errors.numpy(), errors, rtol=1e-4)
    loss = model.evaluate(autoencoder.batches(path), verbose=0)
    assert loss == pytest.approx(errors[::2].sum() / len(errors), rel=1e-4)

    (worst,) = beam_jobs.lookup(path, model.worst_id())
    row = 2 * errors[::2].argmax()
    assert (worst["example_id"], worst["row"]) == (FIRST_ID + row, row + 1)
    np.testing.assert_allclose(worst["features"]["image"], images[row], atol=1e-7)


def test_the_script_names_its_worst_example(digits, capsys):
    autoencoder.main([str(digits[0]), "--epochs", "1"])
    words = capsys.readouterr().out.split("Worst example: ")[1].replace(",", "").split()
    assert int(words[words.index("id") + 1]) == FIRST_ID + int(words[words.index("row") + 1]) - 1
