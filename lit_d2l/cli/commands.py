"""Each command: where it lives, and what its short help says."""

from dataclasses import dataclass

#: A flag as it would be typed, and what it does.
Rows = dict[str, str]


@dataclass(frozen=True)
class Command:
    """`module` is in this package, and has a function of the command's name. `example` follows that name."""

    module: str
    summary: str
    example: str
    options: Rows
    trains: bool = False


STUDIES = {
    "capacity": "error against degree or width; picks the smallest model that is as good as the best",
    "curve": "error against any setting, which --study.setting names",
    "learning": "error against the number of training rows: would more data help?",
    "bias_variance": "bias², variance and noise against capacity, from resampled training sets",
    "gradients": "each layer's activations and gradients, across inits and activations",
    "lr": "error against the learning rate, with a suggestion",
}

_TABLE = "--config table --data.path train.csv --data.target price"
_CHECKPOINT = "--ckpt_path runs/price/model.ckpt"
_TRAINING = {
    "--config table": "A recipe or a YAML file; lit-d2l recipes lists the recipes.",
    "--model pkg.MyModule": "A LightningModule or a scikit-learn estimator, in place of the recipe's.",
    "--data pkg.MyData": "A LightningDataModule, in place of the recipe's.",
    "--out runs/price": "The run folder, by default a new one. A run that was cut short goes on.",
    "--trainer.max_epochs 50": "The most epochs. Lightning's other Trainer flags are spelt likewise.",
}
_FOLDS = {"--cv.folds 10": "The number of folds; by default 5."}
_OPENING = {
    "--ckpt_path FILE": "The trained model: a run's model.ckpt.",
    "--trust": "Import and unpickle what it names, for your own module or an estimator.",
}
_SCORING = {"--out runs/scores": "A folder for metrics.json."}

COMMANDS = {
    "recipes": Command("recipes", "list the shipped recipes, whose names --config takes", "", {}),
    "fit": Command(
        "fitting",
        "train one model",
        "--config weight_decay --model.weight_decay 1",
        {
            **_TRAINING,
            "--data.val_fraction 0.3": "The share of the rows to validate on.",
            "--early_stopping.patience 10": "Stop after this many epochs without a better score.",
        },
        trains=True,
    ),
    "cv": Command(
        "fitting",
        "score a model by K-fold, and deliver the folds' average",
        f"{_TABLE} --out runs/price",
        {
            **_TRAINING,
            **_FOLDS,
            "--cv.repeats 3": "Deal the rows into folds this many times.",
            "--cv.final refit": "Deliver a model that is trained on all rows.",
        },
        trains=True,
    ),
    "tune": Command(
        "tuning",
        "search for the best settings, by K-fold",
        f"{_TABLE} --search.minutes 2",
        {
            **_TRAINING,
            **_FOLDS,
            "--search.trials 32": "How many settings to try.",
            "--search.minutes 2": "Start no more trials than fit in this time.",
            "--search.space.model.lr '[0.01,0.1]'": "A list, or a range: '{low: 0.001, high: 1, log: true}'.",
        },
        trains=True,
    ),
    "study": Command(
        "studying",
        "plot how the error depends on capacity, data or a setting",
        "capacity --config polynomial",
        {
            **_TRAINING,
            **_FOLDS,
            "--study.setting model.l1": "The setting to vary, in place of the study's own.",
            "--study.values '[0,1,3]'": "Its values; for learning, numbers of training rows.",
        },
        trains=True,
    ),
    "compare": Command(
        "comparing",
        "rank runs, and tell a real difference from noise",
        "runs/price runs/forest",
        {
            "RUN RUN...": "The folders of fit, cv or tune runs on the same data.",
            "--metric mae": "What to rank by; by default the runs' own.",
        },
    ),
    "validate": Command(
        "applying",
        "score a trained model on its validation rows",
        _CHECKPOINT,
        {**_OPENING, "--data.cutoff 0.3": "Rescore two classes at another cut-off.", **_SCORING},
    ),
    "test": Command(
        "applying",
        "score a trained model on unseen, labelled rows",
        f"{_CHECKPOINT} --input test.csv",
        {**_OPENING, "--input test.csv": "The rows; by default the data set's own test rows.", **_SCORING},
    ),
    "predict": Command(
        "applying",
        "write a trained model's predictions to a CSV file",
        f"{_CHECKPOINT} --input new.csv --output prices.csv",
        {
            **_OPENING,
            "--input new.csv": "A table or a file of arrays; by default the data set's own test rows.",
            "--output prices.csv": "The file to write; by default predictions.csv.",
            "--interval 0.9": "Add lower and upper, a range that holds this share of true values.",
            "--explain": "Add each column's contribution to each prediction.",
            "--data.cutoff 0.3": "The probability from which the positive class is predicted.",
        },
    ),
    "export": Command(
        "exporting",
        "write a trained model as ONNX",
        f"{_CHECKPOINT} --output price.onnx",
        {
            **_OPENING,
            "--output price.onnx": "The file to write; by default model.onnx.",
            "--named_inputs": "Take a table's raw columns by name, in place of the encoded input x.",
        },
    ),
    "download": Command(
        "downloading",
        "fetch data sets into the data folder",
        "kaggle_house_train --data.root data",
        {
            "NAME...": "The files to fetch; by default all.",
            "--data.root data": "The folder; by default $LIT_D2L_DATA, or your cache.",
        },
    ),
}
