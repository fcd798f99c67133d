/* Prints the best time of ScaLAPACK's PDGEMM over a few block sizes. Arguments: n rows columns. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

void Cblacs_get(int, int, int *);
void Cblacs_gridinit(int *, const char *, int, int);
void Cblacs_gridinfo(int, int *, int *, int *, int *);
int numroc_(int *, int *, int *, int *, int *);
void descinit_(int *, int *, int *, int *, int *, int *, int *, int *, int *, int *);
void pdgemm_(const char *, const char *, int *, int *, int *, double *, double *, int *, int *,
             int *, double *, int *, int *, int *, double *, double *, int *, int *, int *);

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int n = atoi(argv[1]), rows = atoi(argv[2]), columns = atoi(argv[3]);
  int context, row, column, zero = 0, one = 1, info, layout[9];
  double alpha = 1, beta = 0, best = 1e30;
  Cblacs_get(0, 0, &context);
  Cblacs_gridinit(&context, "Row", rows, columns);
  Cblacs_gridinfo(context, &rows, &columns, &row, &column);
  for (int block = 128; block <= 512; block *= 2) {
    int height = numroc_(&n, &block, &row, &zero, &rows);
    size_t count = (size_t)height * numroc_(&n, &block, &column, &zero, &columns);
    double *a = malloc(3 * count * sizeof(double)), *b = a + count, *c = b + count;
    for (size_t at = 0; at < 3 * count; at++) a[at] = drand48();
    descinit_(layout, &n, &n, &block, &block, &zero, &zero, &context, &height, &info);
    for (int round = 0; round < 3; round++) {
      MPI_Barrier(MPI_COMM_WORLD);
      double start = MPI_Wtime();
      pdgemm_("N", "N", &n, &n, &n, &alpha, a, &one, &one, layout, b, &one, &one, layout, &beta, c,
              &one, &one, layout);
      MPI_Barrier(MPI_COMM_WORLD);
      double seconds = MPI_Wtime() - start;
      if (seconds < best) best = seconds;
    }
    free(a);
  }
  if (row == 0 && column == 0) printf("%f\n", best);
  return MPI_Finalize();
}
