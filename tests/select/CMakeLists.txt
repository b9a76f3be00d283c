tutti_test(select LIBRARIES tutti_base
  SOURCES advice_test.cpp model_test.cpp score_map_test.cpp stragglers_test.cpp
  tune_file_test.cpp tuning_test.cpp)
