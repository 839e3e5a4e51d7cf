// Joins its job, and prints every rank's value of the variable JOB.

#include <chrono>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <string>

#include "tutti/dp/collective/process_group.h"

int main() try {
  const char* job = std::getenv("JOB");
  const auto group =
      tutti::dp::ProcessGroup::from_environment({.timeout = std::chrono::minutes(1)});
  std::cout << "met";
  for (const std::string& each : group.all_gather(job ? job : "")) std::cout << ' ' << each;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
