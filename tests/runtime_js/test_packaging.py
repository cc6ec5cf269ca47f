"""The runtime as people ship it: its size, its types, and the places that it must work in."""

import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_docs import blocks
from tests.support.web import bundles
from tests.support.web.hosts import deno_binary, node_environment

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / "node_modules/.bin"
EXPECTED = pytest.approx((bundles.TABLE[7] * bundles.W)[0], abs=1e-4)
RUN = "(await model.run({ ids: { data: new BigInt64Array([7n]), shape: [1] } })).y.data[0]"
STRICT_POLICY = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; connect-src 'self'; img-src data:"
PAGE = '<!doctype html><link rel="icon" href="data:,"><script type="module" src="./main.js"></script>'


def shell(*command, cwd, **environment):
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def shown_number(page, url):
    page.goto(url + "index.html")
    return float(page.locator("body", has_text=".").inner_text())


def test_load_and_run_fetch_at_most_20_kb_of_the_runtime(chromium, site):
    chromium.run(bundles.embedding(), {"ids": np.int64([1])})
    fetched = [site.file(path) for path in site.requests if "/runtime/" in path]
    assert len(fetched) == 2
    assert sum(len(gzip.compress(path.read_bytes(), 6)) for path in fetched) <= 20_000


def test_in_a_worker_under_a_strict_policy(page, site, tmp_path):
    site.headers["Content-Security-Policy"] = STRICT_POLICY
    shutil.copytree(bundles.embedding(), tmp_path / "dist")
    start = 'import { load } from "./dist/runtime/index.js"; const model = await load("dist");'
    (tmp_path / "index.html").write_text(PAGE)
    (tmp_path / "worker.js").write_text(f"{start} postMessage({RUN});")
    (tmp_path / "main.js").write_text(
        f"""{start} const own = {RUN};
        new Worker("worker.js", {{ type: "module" }})
          .onmessage = ({{ data }}) => document.body.append((data + own) / 2);"""
    )
    assert shown_number(page, site.url(tmp_path)) == EXPECTED


def test_the_npm_package_holds_no_python(tmp_path):
    [packed] = json.loads(shell("npm", "pack", "--json", "--dry-run", ROOT / "runtime_js", cwd=tmp_path).stdout)
    assert not any(file["path"].endswith((".py", ".pyc")) for file in packed["files"])


def test_the_vite_recipe_in_a_fresh_clone_under_a_base_path(page, site, tmp_path):
    [commands], [code] = blocks("docs/deploying.md", "sh"), blocks("docs/deploying.md", "js")
    npm = {"npm_config_offline": "true", "npm_config_audit": "false", "npm_config_cache": str(tmp_path / "cache")}
    shutil.copytree(bundles.embedding(), tmp_path / "public/model")
    (tmp_path / "package.json").write_text("{}")
    shell("sh", "-ec", commands.partition("\n")[2], cwd=tmp_path, **npm)
    for made in ("public", "node_modules", "cache"):
        shutil.rmtree(tmp_path / made)
    shell("npm", "ci", cwd=tmp_path, **npm)
    shutil.copytree(bundles.embedding(), tmp_path / "public/model")
    (tmp_path / "index.html").write_text(PAGE)
    (tmp_path / "main.js").write_text(f"{code} document.body.append({RUN});")
    url = site.url(tmp_path / "dist")
    assert shell(TOOLS / "vite", "build", "--base", url.removeprefix(site.origin), cwd=tmp_path).stderr == ""
    assert shown_number(page, url) == EXPECTED


@pytest.mark.parametrize(
    ("folder", "policy", "remedy"),
    [
        ("/model/", STRICT_POLICY, "base path"),
        ("dist", STRICT_POLICY.replace("'wasm-unsafe-eval'", ""), "add 'wasm-unsafe-eval'"),
        ("dist", STRICT_POLICY.replace("connect-src 'self';", ""), "connect-src"),
    ],
    ids=["address", "script-src", "connect-src"],
)
def test_a_fault_of_the_site_gets_its_own_remedy(page, site, tmp_path, folder, policy, remedy):
    site.headers["Content-Security-Policy"] = policy
    shutil.copytree(bundles.embedding(), tmp_path / "dist")
    (tmp_path / "index.html").write_text(PAGE)
    (tmp_path / "main.js").write_text(
        f"""import {{ load }} from "./dist/runtime/index.js";
        load("{folder}").catch((error) => document.body.append(`${{error.remedy}}.`));"""
    )
    page.goto(site.url(tmp_path) + "index.html")
    assert remedy in page.locator("body", has_text=".").inner_text()


@pytest.mark.parametrize("host", ["deno", "node"])
def test_a_script_loads_a_plain_path_and_exits(host, tmp_path):
    shutil.copytree(bundles.embedding(), tmp_path / "a #1 模型")
    shutil.copytree(bundles.embedding() / "runtime", tmp_path / "runtime")
    dawn = (ROOT / "node_modules/webgpu/index.js").as_uri()
    setup = f"import {{ create, globals }} from '{dawn}'; Object.assign(globalThis, globals); const gpu = create([]);"
    (tmp_path / "main.mjs").write_text(
        f"""import {{ load }} from "./runtime/index.js"; {setup if host == "node" else "const gpu = undefined;"}
        const model = await load("a #1 模型", {{ gpu }}); console.log(`${{{RUN}}}`); model.dispose();"""
    )
    command = ["node"] if host == "node" else [deno_binary(), "run", "--allow-read"]
    environment = node_environment() if host == "node" else {}
    assert float(shell("timeout", "120", *command, "main.mjs", cwd=tmp_path, **environment).stdout) == EXPECTED


TYPED_USE = """
import { load, type GpuTensor } from "./layers/runtime/index.js";
import { benchmark } from "./layers/runtime/benchmark.js";
import { calibrate } from "./layers/runtime/calibrate.js";
import { bindCanvas, imageToTensor } from "./layers/runtime/image.js";
import { normal } from "./layers/runtime/random.js";
import { load as loadHostile } from "./hostile/runtime/index.js";

const model = await load("layers");
const x = normal([1, 64]);
const numbers: Float32Array = (await model.run({ x })).y.data;
const { h, y } = await model.run({ x }, { keepOnGpu: ["h"] });
const kept: GpuTensor<"float32"> = h;
y.data.length;
await model.run({ x: kept }, { function: "first" });
await model.run({ ids: { data: new BigInt64Array(1), shape: [1] } }, { function: "embed" });
await benchmark(model, { x });
const stored: boolean = (await calibrate(model, { x }, { seconds: 1 })).stored;
// @ts-expect-error: a name that the model lacks
await model.run({ z: x });
// @ts-expect-error: floats for integers
await model.run({ ids: x }, { function: "embed" });
// @ts-expect-error: a function that the model lacks
await model.run({ x }, { function: "second" });
// @ts-expect-error: an output that was not asked for
(await model.run({ x }, { outputs: ["y"] })).h;
// @ts-expect-error: an output on the GPU has no data
h.data;
(await (await loadHostile("hostile")).run(null!))["-名前"].data;
await imageToTensor(model.device, { data: new Uint8Array(4), width: 1, height: 1 });
// @ts-expect-error: an address for a picture
await imageToTensor(model.device, "cat.png");
// @ts-expect-error: a name for a canvas
bindCanvas(model.device, "#view");
"""
USE_OF_THE_DOM = """
for (const source of [new Image(), document.createElement("video")]) await imageToTensor(model.device, source);
for (const canvas of [document.createElement("canvas"), new OffscreenCanvas(1, 1)]) bindCanvas(model.device, canvas);
"""


@pytest.fixture
def typed_bundles(tmp_path):
    for name in ("layers", "hostile"):
        shutil.copytree(getattr(bundles, name)() / "runtime", tmp_path / name / "runtime")
    return tmp_path


def test_a_bundle_types_its_own_inputs_and_outputs(typed_bundles):
    (typed_bundles / "use.mts").write_text(TYPED_USE + USE_OF_THE_DOM, encoding="utf-8")
    flags = "--strict --noEmit --target es2022 --module nodenext --skipDefaultLibCheck --types @webgpu/types"
    assert shell(TOOLS / "tsc", *flags.split(), typed_bundles / "use.mts", cwd=ROOT).stdout == ""


def test_the_types_pass_the_check_that_deno_compile_makes(typed_bundles):
    (typed_bundles / "use.mts").write_text(TYPED_USE, encoding="utf-8")
    package = shutil.copytree(ROOT / "runtime_js", typed_bundles / "package")
    exports = json.loads((package / "package.json").read_bytes())["exports"]
    scripts = [*typed_bundles.glob("*/runtime/*.js"), *(package / each["default"] for each in exports.values())]
    assert shell(deno_binary(), "check", "--quiet", "use.mts", *scripts, cwd=typed_bundles).stderr == ""
