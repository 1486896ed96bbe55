# Time cv.glmnet. Usage: Rscript glmnet.R FILE ROWS ALPHA REPEATS. FILE holds x, y and the folds.
# Prints the median seconds, the minimum CV loss, and the coefficients at lambda.min.

suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
data <- matrix(values, nrow = as.integer(arguments[2]), byrow = TRUE)
x <- data[, seq_len(ncol(data) - 2)]
y <- data[, ncol(data) - 1]
fit_model <- function(x) cv.glmnet(x, y, foldid = data[, ncol(data)], alpha = as.numeric(arguments[3]))

seconds <- numeric(as.integer(arguments[4]))
if (length(seconds) > 1) invisible(fit_model(x[, 1:20]))
for (i in seq_along(seconds)) {
  start_time <- Sys.time()
  model <- fit_model(x)
  seconds[i] <- as.numeric(Sys.time() - start_time, units = "secs")
}
cat(median(seconds), min(model$cvm), as.numeric(coef(model, s = "lambda.min")), "\n")
