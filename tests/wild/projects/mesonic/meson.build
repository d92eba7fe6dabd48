# It passes no SM list, and finds a system library through pkg-config.
project('mesonic', 'cpp', 'cuda')
python = import('python').find_installation(pure: false)
python.install_sources('mesonic/__init__.py', subdir: 'mesonic')
shared_module(
  'scale', 'scale.cu', 'compression.cpp',
  dependencies: dependency('liblz4'),
  install: true,
  install_dir: python.get_install_dir() / 'mesonic',
)
