"""The runs whose folders each released format keeps here. With that release installed:

python -m formats.runs    # in tests/
"""

import json
import shutil
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback, Timer
from own import Lines, Net, line
from samples import prices, shop

import lit_d2l

QUIET = {"accelerator": "cpu", "enable_progress_bar": False}
NORMED = partial(lit_d2l.DropoutMLP, width=6, dropout=0, batch_norm=True, optimizer="adam", lr=0.02)
PIXELS = (torch.arange(3 * 784) * 37 % 251).view(3, 1, 28, 28).byte()


def classifier(out):
    data = lit_d2l.TableDataModule(shop(60), "band", drop=["price"], ramps=2)
    return lit_d2l.cross_validate(lit_d2l.TableModel(2, width=4), data, 2, trainer=epochs(8), out=out)


def awkward_table():
    """Copies, a clock time, codes and a wild target, all of which format 1 took as they came."""
    frame = prices(150).drop(columns="sold")
    frame["opens"], frame["code"] = [f"{8 + n % 3}:30" for n in range(150)], np.arange(150) % 30
    frame["price"] += frame["code"] % 2 * 3 + 500 * (frame.index == 3)
    return frame.iloc[np.r_[:150, 10:50]]


def awkward(out):
    data = lit_d2l.TableDataModule(awkward_table(), "price", ramps=2, test_fraction=0.2)
    return lit_d2l.fit(lit_d2l.TableModel(2, width=4), data, trainer=epochs(4), out=out)


def images(out):
    data = lit_d2l.FashionMNISTDataModule(images=600, normalize=True)
    return lit_d2l.fit(NORMED(width=[3, 3], dropout=0.1, residual=True), data, trainer=epochs(2), out=out)


def own(out):
    return lit_d2l.cross_validate(Net, Lines, 2, trainer=epochs(3), out=out)


def own_on_a_table(out):
    data = lit_d2l.TableDataModule(prices(60).drop(columns=["town", "sold"]), "price", features="plain")
    return lit_d2l.cross_validate(partial(Net, inputs=2), data, 2, trainer=epochs(3), out=out)


def search(out, trials=4):
    pair = lit_d2l.PolynomialRegression, lit_d2l.PolynomialDataModule
    return lit_d2l.tune(*pair, trials=trials, folds=2, trainer=epochs(6), out=out)


def cut_fit(out):
    return lit_d2l.fit(NORMED(schedule="cosine"), lit_d2l.XORDataModule, trainer=epochs(9), out=out)


def cut_fit_with_a_callback(out):
    trainer = {**epochs(9), "callbacks": [Timer()]}
    return lit_d2l.fit(NORMED(schedule="cosine"), lit_d2l.XORDataModule, trainer=trainer, out=out)


def cut_table(out):
    data = lit_d2l.TableDataModule(prices(90), "price", ramps=2)
    model = lit_d2l.TableModel(2, shares="equal", width=4, dropout=0)
    return lit_d2l.cross_validate(model, data, 3, trainer=epochs(9), out=out)


def cut_own(out):
    return lit_d2l.fit(Net, line(), trainer=epochs(9), early_stopping=5, out=out)


def cut_search(out):
    return search(out, trials=16)


def stock(save_to=None, ckpt_path=None):
    """Not a run: the final loss under a stock Trainer, whose checkpoints are stored data too."""

    def save(trainer, _):
        if save_to and trainer.current_epoch == 3:
            trainer.save_checkpoint(save_to)

    callbacks = [LambdaCallback(on_train_epoch_end=save)]
    trainer = Trainer(**epochs(9), logger=False, callbacks=callbacks, enable_checkpointing=False)
    trainer.fit(NORMED(schedule="cosine"), lit_d2l.XORDataModule(batch_size="full"), ckpt_path=ckpt_path)
    return trainer.callback_metrics["val/loss"].item()


def epochs(count):
    return {**QUIET, "max_epochs": count}


FINISHED = [awkward, classifier, images, own, own_on_a_table, search]
#: Each with the save after which it is interrupted.
UNFINISHED = {cut_fit: 4, cut_fit_with_a_callback: 4, cut_table: 4, cut_own: 4, cut_search: 14}


def _write(folder):
    from lit_d2l.storage.journal import Journal

    results = {run: run(folder / run.__name__) for run in FINISHED}
    x = line(5, seed=9).tensors[0]
    expected = {
        "classifier": results[classifier].model.predict(shop(5, seed=1)).iloc[:, 1:].to_numpy(),
        "images": results[images].model.values(PIXELS),
        "own": results[own].model(x),
        "own_on_a_table": results[own_on_a_table].mean["val_loss"],
        "search": results[search].model.predict()["y"].to_numpy()[:5],
    }
    expected["awkward"] = lit_d2l.test(folder / "awkward" / "model.ckpt", data={"path": awkward_table()})[
        "test/rmse"
    ]
    expected["stock"] = stock(folder / "stock.ckpt")
    expected = {name: torch.as_tensor(values).tolist() for name, values in expected.items()}
    for run, last in UNFINISHED.items():
        expected[run.__name__] = run(None).mean
        saves, save = [], Journal.save

        def save_and_stop(journal, saves=saves, last=last, save=save):
            saves.append(save(journal))
            if len(saves) == last:
                raise KeyboardInterrupt

        with mock.patch.multiple(Journal, is_due=lambda _: True, save=save_and_stop):
            try:
                run(folder / run.__name__)
            except KeyboardInterrupt:
                continue
        raise RuntimeError(f"{run.__name__} ended before it could be interrupted")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for name in ("report.html", "events.out.*", ".lock", "fold_*", "callbacks"):  # nothing reads these back
        for path in list(folder.rglob(name)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    from lit_d2l.storage.checkpoints import FORMAT

    _write(Path("formats", str(FORMAT)))
