"""The examples in the README and the tutorial, run as they are written."""

import csv
import os
import re
import shlex
import shutil
import subprocess

import pytest

from tests.cli.terminals import on_terminal, plain
from tests.projects import PROGRAMS, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
README = PAGES[0].read_text()
CLASSIFIER = "hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def follow(page, project):
    """Write each block that starts with a file name, and run each command. It must print what is shown."""
    variables = {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    commands = 0
    for language, text in blocks(page):
        if language == "python" and (named := re.match(r"# (\S+\.py)\n", text)):
            project.write(named[1], text)
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
            command, *shown = step.splitlines()
            if exported := re.fullmatch(r"export (\w+)=(\S+)", command):
                variables[exported[1]] = exported[2]
                continue
            if "\n───" in step:
                printed = plain(on_terminal(project, *shlex.split(command)[1:], **variables))
            else:
                printed = in_pipe(project, command, variables)
            for line in shown:
                cells = [re.escape(without_figures(cell)) for cell in re.split(" {2,}", line.strip("─"))]
                assert re.search(".*".join(cells), without_figures(printed)), printed
            commands += 1
    assert commands > 2


def in_pipe(project, command, variables):
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1; {command}"],
        cwd=project.root,
        env=project.environment(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def without_figures(text):
    return re.sub(r"\d+\.\d+(e-\d+)?|\d+e-\d+", "#", text)


@pytest.mark.slow
def test_the_tutorial_works_in_an_empty_folder(project):
    (project / "rules").rmdir()
    follow((REPOSITORY / "docs/tutorial.md").read_text(), project)


@pytest.mark.models
def test_the_readme_works_in_an_empty_folder(project):
    from huggingface_hub import snapshot_download

    for name in ("models/reviews.csv", "models/prose.txt"):
        project.write(name, (REPOSITORY / name).read_bytes())
    follow(README, project)

    saved = snapshot_download(CLASSIFIER.removeprefix("hf://"), allow_patterns="model.safetensors")
    shutil.copytree(saved, project / "checkpoint")
    project.edit("rules/sentiment.py", CLASSIFIER, "checkpoint")
    assert_a_bad_checkpoint_is_stopped(project)


@pytest.mark.slow
def test_the_readmes_first_rules_build_and_gate_a_tiny_model(project):
    save_classifier(project)
    (rules,) = [text for _, text in blocks(README) if text.startswith("# rules/sentiment.py")]
    project.write("rules/sentiment.py", rules.replace(CLASSIFIER, "checkpoint"))
    report = project.build()
    assert {target["verification"]["status"] for target in report.targets.values()} == {"passed"}
    assert [gate["status"] for gate in report.targets["sentiment-int8"]["gates"]] == ["passed"] * 2
    assert project.path("sentiment-web", "onnx/model_quantized.onnx").exists()
    assert_a_bad_checkpoint_is_stopped(project)


def assert_a_bad_checkpoint_is_stopped(project):
    """Its two classes have changed places."""
    from safetensors.numpy import load_file, save_file

    good = project.output("sentiment-web")
    path = project / "checkpoint/model.safetensors"
    weights = load_file(path)
    swapped = {name: weights[name][::-1].copy() for name in ("classifier.weight", "classifier.bias")}
    save_file(weights | swapped, path, {"format": "pt"})
    (shown,) = [text for language, text in blocks(README) if language == "text"]
    error = "error: " + project.failure("sentiment-web")
    assert re.sub(r"[\d.]+", "#", shown.strip()) in re.sub(r"[\d.]+", "#", error)
    assert project.output("sentiment-web") == good


def save_classifier(project):
    """A random DistilBERT, with the reviews of which it is surest, labelled as it answers."""
    import torch
    import transformers

    with (REPOSITORY / "models/reviews.csv").open() as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(" ".join(texts).lower().split()))]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    sizes = {"dim": 384, "hidden_dim": 384, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 32}
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(vocab_size=len(words), initializer_range=0.05, **sizes)
    model = transformers.DistilBertForSequenceClassification(config).eval()
    inputs = dict(tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False))
    with torch.no_grad():
        # Opposite logits, as training gives them. Two unrelated small ones would miss min_cosine.
        model.classifier.weight[0] = -model.classifier.weight[1]
        logits = model(**inputs).logits
        model.classifier.bias -= logits.mean(0)
    order = (logits[:, 1] - logits[:, 0]).argsort().tolist()
    model.save_pretrained(project / "checkpoint")
    tokenizer.save_pretrained(project / "checkpoint")
    rows = [f'"{texts[n]}",{label}' for label, part in enumerate([order[:8], order[-8:]]) for n in part]
    project.write("models/reviews.csv", "\n".join(["text,label", *rows]))


def test_the_readme_shows_the_rules_and_the_data_of_the_demo():
    shown = [re.match(r"# (rules/\S+)\n(.*)", text, re.DOTALL) for _, text in blocks(README)]
    assert [named[2] in (REPOSITORY / named[1]).read_text() for named in shown if named] == [True] * 2
    (table,) = [text for language, text in blocks(README) if language == "csv"]
    assert set(table.splitlines()) <= set((REPOSITORY / "models/reviews.csv").read_text().splitlines())


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/(.*?)\)", README.partition("\n## Manual\n")[2])
    assert sorted(listed) == [page.name for page in PAGES[1:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
