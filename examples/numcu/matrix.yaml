# One package that imports another while it builds, and needs it to run. The index has only an sdist of either.
cuda: ["13.0"]
sm: [90+ptx]
python: ["3.12"]

packages:
  cuvec:
    sdist: cuvec==6.0.1
    force_sm: true
  numcu:
    sdist: numcu==2.1.0
    test: {imports: [numcu.numcu]}  # the top-level package only warns if this fails
