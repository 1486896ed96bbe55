# For each replicate in a file, print mgcv's coverage, and whether the last smooth has p < 0.05.
# Usage: Rscript coverage_and_level.R FILE ROWS FORMULA FAMILY METHOD

suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
replicates <- as.data.frame(matrix(values, ncol = 6, byrow = TRUE))
names(replicates) <- c(paste0("x", 0:3), "y", "linear")
for (data in split(replicates, (seq_len(nrow(replicates)) - 1) %/% as.integer(arguments[2]))) {
  fit <- suppressWarnings(gam(as.formula(arguments[3]), get(arguments[4])(), data, method = arguments[5]))
  prediction <- predict(fit, se.fit = TRUE)
  cat(mean(abs(prediction$fit - data$linear) <= 1.96 * prediction$se.fit), 1 * (summary(fit)$s.pv[4] < 0.05), "\n")
}
