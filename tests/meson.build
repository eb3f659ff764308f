executable('floor', 'bench/floor.c', dependencies: core_dependencies)
