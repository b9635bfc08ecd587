NVCC ?= nvcc
MPICXX ?= mpicxx

stencil: stencil.cu
	$(NVCC) -O2 -arch=native -ccbin $(MPICXX) -o $@ $< -ldl
