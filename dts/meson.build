# SPDX-License-Identifier: BSD-3-Clause

executable('vectors', 'programs/vectors.c', dependencies: core)
executable('flood', 'programs/flood.c', dependencies: engine)
