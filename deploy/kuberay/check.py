"""Check KubeRay manifests against the operator's schemas, and refuse fields that those do not know.

kubectl get crd rayjobs.ray.io -o yaml > schemas/rayjobs.yaml
python deploy/kuberay/check.py schemas [MANIFEST ...]
"""

import argparse
import gzip
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
from ruamel.yaml import YAML


def documents(path: Path) -> list[dict[str, Any]]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [document for document in YAML(typ="safe").load_all(content) if isinstance(document, dict)]


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """As published, a schema accepts misspelt fields, which Kubernetes may then drop."""
    schema = dict(schema)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = closed(schema[key])
    if "properties" in schema:
        schema["properties"] = {name: closed(part) for name, part in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    return schema


def read_schemas(folder: Path) -> dict[tuple[str, str], dict[str, Any]]:
    """Each schema, under its apiVersion and kind."""
    schemas = {}
    for path in [*folder.glob("*.yaml"), *folder.glob("*.yaml.gz")]:
        for document in documents(path):
            if document.get("kind") == "CustomResourceDefinition":
                spec = document["spec"]
                for version in spec["versions"]:
                    name = f"{spec['group']}/{version['name']}", spec["names"]["kind"]
                    schemas[name] = closed(version["schema"]["openAPIV3Schema"])
    return schemas


def problems(manifest: dict[str, Any], schemas: dict[tuple[str, str], dict[str, Any]]) -> Iterator[str]:
    name = manifest.get("apiVersion", ""), manifest.get("kind", "")
    if name not in schemas:
        yield f"the folder has no schema for {' '.join(name)}"
        return
    for error in jsonschema.Draft4Validator(schemas[name]).iter_errors(manifest):
        yield f"{error.json_path}: {error.message}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("schemas", type=Path, help="a folder of CustomResourceDefinitions, .yaml or .yaml.gz")
    parser.add_argument("manifests", type=Path, nargs="*", default=[Path(__file__).with_name("rayjob.yaml")])
    arguments = parser.parse_args()
    schemas, failed = read_schemas(arguments.schemas), False
    for path in arguments.manifests:
        found = [problem for manifest in documents(path) for problem in problems(manifest, schemas)]
        print(*(f"{path}: {line}" for line in found or ["valid"]), sep="\n")
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
