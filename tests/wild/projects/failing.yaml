# The same projects without what they need. Each must fail, and say what to set.
cuda: ["12.9"]
sm: [90+ptx]
python: ["3.12"]
formats: [wheel]

packages:
  hooked:
    path: hooked
  probing:
    path: probing
    abi: none
  made:
    path: made
    abi: none
    env: {MADE_SMS: "{{ cudaarchs }}"}
  mesonic:
    path: mesonic
    abi: none
    formats: [wheel, conda]
    system_libraries: [{package: lz4-c, bundle: true}]
    run_requires: [gpukiln-no-such-dependency]
