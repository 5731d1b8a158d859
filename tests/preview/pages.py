"""Runs `tarlake show`, and reads its page with the standard parser and Pillow."""

import base64
import io
import json
from html.parser import HTMLParser

import numpy as np
from PIL import Image

import tarlake
from tests.cli.commands import run


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.markup, self.elements, self.texts = markup, [], []
        self.feed(markup)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    @property
    def text(self):
        return " ".join(self.texts)

    def all(self, name):
        return [attributes for found, attributes in self.elements if found == name]

    def pictures(self):
        files = [base64.b64decode(one["src"].partition(";base64,")[2]) for one in self.all("img")]
        return [np.asarray(Image.open(io.BytesIO(file))) for file in files]


def page(url, folder, *options):
    run("show", url, "--html", folder / "page.html", *options)
    return Page((folder / "page.html").read_text("utf-8"))


def examples(url, *options):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(run("show", url, "--json", *options).stdout, parse_constant=refuse)["examples"]


def one_record(folder, fields, meta=None, assets=None, **options):
    with tarlake.Writer(folder / "data", **options) as writer:
        writer.write("a", fields, meta)
        for name, content in (assets or {}).items():
            writer.add_asset(name, content)
    return folder / "data"


def picture_file(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)
