# Time mgcv from a data frame to a fitted model.
# Usage: Rscript mgcv.R FILE FORMULA METHOD THREADS REPEATS [FAMILY].
# FILE holds x1..x8, y and the truth.
# METHOD is "bam" or one of gam's. Prints the median seconds, and the risk against the truth.

suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
data <- as.data.frame(matrix(values, ncol = 10, byrow = TRUE))
names(data) <- c(paste0("x", 1:8), "y", "truth")
formula <- as.formula(arguments[2])
family <- get(c(arguments[-(1:5)], "gaussian")[1])()

fit_model <- function(rows) {
  if (arguments[3] == "bam") {
    bam(formula, data = rows, family = family, discrete = TRUE, nthreads = as.integer(arguments[4]))
  } else {
    gam(formula, data = rows, method = arguments[3])
  }
}

for (warm_up in 1:2) invisible(fit_model(head(data, 400)))
seconds <- numeric(as.integer(arguments[5]))
for (i in seq_along(seconds)) {
  start_time <- Sys.time()
  model <- fit_model(data)
  seconds[i] <- as.numeric(Sys.time() - start_time, units = "secs")
}
cat(median(seconds), mean((fitted(model) - data$truth)^2), "\n")
