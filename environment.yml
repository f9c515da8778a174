# The GPU environment. From this folder:  conda env create -f environment.yml && conda activate graphshoal
# Then:  pip install --no-deps --editable .
# Without --no-deps, pip would write faiss-cpu over faiss-gpu.
name: graphshoal
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - cloudpickle>=3.0
  - dask-core>=2025.1
  - distributed>=2025.1
  - filelock>=3.15.4
  - h5py>=3.11
  - jinja2>=3.1
  - networkx>=3.4
  - numba>=0.62
  - numpy>=2.2
  - psutil>=5.9
  - pyarrow>=18
  - pydantic>=2.7
  - python-isal>=1.7
  - python-xxhash>=3.4
  - requests>=2.31
  - rich>=13
  - scikit-learn>=1.6
  - scipy>=1.15
  - threadpoolctl>=3.8
  - urllib3>=2
  - typer>=0.19
  - zarr>=3.1
  # The makers' own wheels; those of torch and FAISS bring their CUDA libraries.
  - pip:
      - clevercsv>=0.8.5
      - faiss-gpu==1.15.1
      - torch==2.13.0
