from pathlib import Path

from setuptools import find_namespace_packages, setup

FOLDERS = {"memobeam": "memobeam", "memobeam.transforms": "transforms", "memobeam.pipelines": "pipelines"}
CORE = find_namespace_packages(include=["memobeam.*"], exclude=["*.__pycache__"])

setup(
    name="memobeam",
    version="0.1.0",
    description="Keep labels, extractions and embeddings level with your documents, and pay for each once.",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*FOLDERS, *CORE],
    package_dir=FOLDERS,
    package_data={"": ["py.typed", "*.html", "*.css", "*.js", "*.svg"]},
    entry_points={"console_scripts": ["memobeam = memobeam.cli:main"]},
    install_requires=[
        "aiohttp>=3.14,<4",
        "anthropic[aiohttp]>=2.25,<3",
        "apache-beam[gcp]>=2.79,<2.80",
        "flask>=3.1,<4",
        "google-cloud-dataflow-client>=0.13,<1",
        "google-cloud-firestore>=2.34,<3",
        "google-cloud-secret-manager>=2.34,<3",
        "google-cloud-storage>=3.18,<4",
        "httpx2>=2.18,<3",
        "huggingface-hub>=2.9,<3",
        "jsonschema>=4.26,<5",
        "lxml>=6.2,<7",
        "msgspec>=0.23,<1",
        "numpy>=2.4,<3",
        "onnxruntime>=1.32,<2",
        "openai[aiohttp]>=3.77,<4",
        "pyarrow>=26,<27",
        "platformdirs>=4.16,<5",
        "pydantic>=2.14,<3",
        "pypdfium2>=5.16,<6",
        "python-dateutil>=2.9,<3",
        "pyyaml>=6,<7",
        "referencing>=0.37,<1",
        "tokenizers>=0.23,<1",
        "tqdm>=4.70,<5",
        "uvloop>=0.24,<1; sys_platform != 'win32'",
        "waitress>=3,<4",
        "watchfiles>=1.3,<2",
        "zstandard>=0.26,<1",
    ],
    extras_require={
        "postgres": ["pgvector>=0.5,<1", "psycopg[binary]>=3.3,<4"],
        "test": [
            "gcp-storage-emulator>=2026.7.19",
            "hypothesis>=6.179,<7",
            "mypy>=2.5,<3",
            "playwright>=1.66,<2",
            "pytest>=9.2,<10",
            "pytest-xdist>=3.9,<4",
            "python-hcl2>=8.4,<9",
            "ruff>=0.17,<0.18",
            "setuptools>=70",
        ],
    },
)
