# Time mgcv's fit of a formula, and its prediction with standard errors.
# Usage: Rscript smooths.R FILE FORMULA METHOD THREADS REPEATS. FILE is a CSV file with a column
# `truth`. METHOD is "gam" (REML), "bam" or "discrete". Prints the median seconds of fitting and of
# predicting the same rows, the risk against the truth, and the mean standard error.

suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
thread_count <- as.integer(arguments[4])

fit_model <- function(formula, rows) {
  if (arguments[3] == "gam") return(gam(formula, data = rows, method = "REML"))
  bam(formula, data = rows, discrete = arguments[3] == "discrete", nthreads = thread_count)
}
measure_time <- function(callback) {
  seconds <- numeric(as.integer(arguments[5]))
  for (i in seq_along(seconds)) seconds[i] <- system.time(result <- callback())[["elapsed"]]
  list(seconds = median(seconds), result = result)
}

for (warm_up in 1:2) invisible(predict(fit_model(y ~ te(x, z), head(data, 400)), head(data), se.fit = TRUE))
fit_timing <- measure_time(function() fit_model(as.formula(arguments[2]), data))
predict_timing <- measure_time(function() predict(fit_timing$result, data, se.fit = TRUE))
risk <- mean((predict_timing$result$fit - data$truth)^2)
cat(fit_timing$seconds, predict_timing$seconds, risk, mean(predict_timing$result$se.fit), "\n")
