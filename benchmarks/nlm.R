# The paper's procedure: nlm on log10 lambda from three starts, on precomputed matrices.
# Usage: Rscript nlm.R DIRECTORY REPEATS. DIRECTORY has a numbered subdirectory per problem.
# Prints, for each problem, the minimum holdout loss and the median seconds.

arguments <- commandArgs(trailingOnly = TRUE)

read_matrix <- function(directory, name, column_count) {
  path <- file.path(directory, name)
  matrix(readBin(path, "double", file.size(path) / 8), ncol = column_count, byrow = TRUE)
}

for (problem_index in sort(as.integer(list.files(arguments[1])))) {
  directory <- file.path(arguments[1], problem_index)
  bounds <- read_matrix(directory, "log10_bounds", 2)
  penalties <- read_matrix(directory, "penalties", nrow(bounds))
  p <- nrow(penalties)
  training <- read_matrix(directory, "training", p + 1)
  validation <- read_matrix(directory, "validation", p + 1)
  gram <- crossprod(training[, 1:p]) / nrow(training)
  cross_product <- crossprod(training[, 1:p], training[, p + 1]) / nrow(training)
  x <- validation[, 1:p]
  y <- validation[, p + 1]
  diagonal_indices <- seq(1, p * p, by = p + 1)

  compute_loss <- function(log10_lambda) {
    lambda <- 10^pmin(pmax(log10_lambda, bounds[, 1]), bounds[, 2])
    gram[diagonal_indices] <- gram[diagonal_indices] + penalties %*% lambda
    cholesky_factor <- chol(gram)
    mean((y - x %*% backsolve(cholesky_factor, backsolve(cholesky_factor, cross_product, transpose = TRUE)))^2)
  }
  seconds <- numeric(as.integer(arguments[2]))
  for (i in seq_along(seconds)) {
    start_time <- Sys.time()
    min_loss <- min(sapply(c(0, -1, -2), function(start) nlm(compute_loss, rep(start, nrow(bounds)))$minimum))
    seconds[i] <- as.numeric(Sys.time() - start_time, units = "secs")
  }
  cat(sprintf("%.17g %.6g\n", min_loss, median(seconds)))
}
