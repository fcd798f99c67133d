/* Prints the best time of a ScaLAPACK routine over a few block sizes.
   Arguments: matmul, cholesky, lu_factor or qr, then n, and the grid's rows and columns. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void Cblacs_get(int, int, int *);
void Cblacs_gridinit(int *, const char *, int, int);
void Cblacs_gridinfo(int, int *, int *, int *, int *);
int numroc_(int *, int *, int *, int *, int *);
void descinit_(int *, int *, int *, int *, int *, int *, int *, int *, int *, int *);
void pdelset_(double *, int *, int *, int *, double *);
void pdgemm_(const char *, const char *, int *, int *, int *, double *, double *, int *, int *,
             int *, double *, int *, int *, int *, double *, double *, int *, int *, int *);
void pdpotrf_(const char *, int *, double *, int *, int *, int *, int *);
void pdgetrf_(int *, int *, double *, int *, int *, int *, int *, int *);
void pdgeqrf_(int *, int *, double *, int *, int *, int *, double *, double *, int *, int *);
void pdorgqr_(int *, int *, int *, double *, int *, int *, int *, double *, double *, int *, int *);

static int zero = 0, one = 1;

/* `a` is factored in place, or gets the product. `b` and `c` have room for `room` elements. */
static int call(const char *name, int n, int *layout, double *a, double *b, double *c, int room) {
  double alpha = 1, beta = 0;
  int info = 0;
  if (!strcmp(name, "matmul")) {
    pdgemm_("N", "N", &n, &n, &n, &alpha, b, &one, &one, layout, c, &one, &one, layout, &beta, a,
            &one, &one, layout);
  } else if (!strcmp(name, "cholesky")) {
    pdpotrf_("L", &n, a, &one, &one, layout, &info);
  } else if (!strcmp(name, "lu_factor")) {
    pdgetrf_(&n, &n, a, &one, &one, layout, (int *)b, &info);
  } else {
    pdgeqrf_(&n, &n, a, &one, &one, layout, b, c, &room, &info);
    if (!info) pdorgqr_(&n, &n, &n, a, &one, &one, layout, b, c, &room, &info);
  }
  return info;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  const char *name = argv[1];
  int n = atoi(argv[2]), rows = atoi(argv[3]), columns = atoi(argv[4]);
  int context, row, column, info, layout[9], least = strcmp(name, "matmul") ? 64 : 128;
  double best = 1e30, diagonal = n;
  Cblacs_get(0, 0, &context);
  Cblacs_gridinit(&context, "Row", rows, columns);
  Cblacs_gridinfo(context, &rows, &columns, &row, &column);
  srand48(row * columns + column);
  for (int block = least; block <= 4 * least; block *= 2) {
    int height = numroc_(&n, &block, &row, &zero, &rows);
    int width = numroc_(&n, &block, &column, &zero, &columns), lead = height ? height : 1;
    size_t room = (size_t)(height + block) * (width + block) + n;
    double *a = malloc(3 * room * sizeof(double)), *b = a + room, *c = b + room;
    descinit_(layout, &n, &n, &block, &block, &zero, &zero, &context, &lead, &info);
    for (int round = 0; round < 2; round++) {
      for (size_t at = 0; at < 3 * room; at++) a[at] = drand48();
      if (!strcmp(name, "cholesky"))
        for (int i = 1; i <= n; i++) pdelset_(a, &i, &i, layout, &diagonal);
      MPI_Barrier(MPI_COMM_WORLD);
      double start = MPI_Wtime();
      if (call(name, n, layout, a, b, c, room)) MPI_Abort(MPI_COMM_WORLD, 1);
      MPI_Barrier(MPI_COMM_WORLD);
      double seconds = MPI_Wtime() - start;
      if (seconds < best) best = seconds;
    }
    free(a);
  }
  if (row == 0 && column == 0) printf("%f\n", best);
  return MPI_Finalize();
}
