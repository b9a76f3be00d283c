// How tutti_run starts and ends ranks.
#include <arpa/inet.h>
#include <sys/socket.h>

#include "support/os.h"
#include "tests/tools/launcher.h"
#include "tools/run/binding.h"

namespace tutti::test {
namespace {

using testing::ContainsRegex;
using testing::Each;
using testing::HasSubstr;
using testing::IsFalse;
using testing::Not;
using testing::ResultOf;
using testing::StartsWith;

using Launch = LauncherTest;

// Prints its own pid, and that of a grandchild in a session of its own that ignores SIGTERM.
constexpr const char* kFamily =
    R"(setsid sh -c 'trap "" TERM; echo $$; exec sleep 100' & echo $$; wait)";

TEST_F(Launch, SetsTorchrunsVariablesOverInheritedOnes) {
  environment["RANK"] = environment["WORLD_SIZE"] = "77";
  const Outcome outcome =
      launch({"-n", "3"}, "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(sorted_lines(outcome.out),
            (Words{"0 0 3 3 127.0.0.1", "1 1 3 3 127.0.0.1", "2 2 3 3 127.0.0.1"}));
}

TEST_F(Launch, GivesAllRanksOnePortThatCanBeBound) {
  const Process job(command({"-n", "2"}, "echo $MASTER_PORT; exec sleep 100"), environment);
  const Words ports = await_lines(job, 2);
  ASSERT_EQ(ports.at(0), ports.at(1));
  const Descriptor server(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address{AF_INET, htons(std::stoi(ports[0])), {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(bind(server.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
}

TEST_F(Launch, PassesArgumentsUntouched) {
  const Words arguments = {"%s|", "-n", "5", "--help", "--", "", "[a,b]", "a b", "--no-mps"};
  for (Words line : {Words{"-n", "1", "printf"}, Words{"-n1", "--", "printf"}}) {
    line.insert(line.end(), arguments.begin(), arguments.end());
    EXPECT_EQ(launch(line).out, "-n|5|--help|--||[a,b]|a b|--no-mps|");
  }
}

TEST_F(Launch, LooksOnPathAndThenBesideItself) {
  environment["PATH"] = folder;
  EXPECT_THAT(launch({"-n", "1", "tutti_run", "--version"}).out,
              ContainsRegex("^tutti_run [0-9]+\\.[0-9]+\\.[0-9]+\n$"));
  write("tutti_run", "#!/bin/sh\necho from PATH");
  EXPECT_EQ(launch({"-n", "1", "tutti_run", "--version"}).out, "from PATH\n");
}

TEST_F(Launch, GivesStdinToRankZeroAlone) {
  Process job(command({"-n", "3"}, "[ $RANK != 0 ] || sleep 0.1; echo $RANK $(cat)"), environment,
              "hello");
  EXPECT_EQ(sorted_lines(job.wait().out), (Words{"0 hello", "1", "2"}));
}

TEST_F(Launch, RefusesBadInputInOneSentence) {
  struct Case {
    Words arguments;
    int status;
    const char* message;
  };
  const std::vector<Case> cases = {
      {{}, 2, "-n must give the number of ranks"},
      {{"true", "-n", "2"}, 2, "-n must give the number of ranks"},
      {{"-n"}, 2, "--ranks"},
      {{"-n", "2"}, 2, "no program to run"},
      {{"-n", "0", "true"}, 2, "-n takes a number of ranks from 1 to 1024, not \"0\""},
      {{"-n", "-3", "true"}, 2, "not \"-3\""},
      {{"-n", "1025", "true"}, 2, "not \"1025\""},
      {{"-n", "2x", "true"}, 2, "not \"2x\""},
      {{"-n", "2", "--grace", "nan", "true"}, 2, "--grace takes a number of seconds"},
      {{"--no-bnd", "-n", "2", "true"}, 2, "unknown option \"--no-bnd\""},
      {{"-n", "2", "no-such-program"}, 127, "cannot find \"no-such-program\" on PATH or in /"},
      {{"-n", "2", folder / "absent"}, 127, "absent\": No such file"},
      {{"-n", "2", folder}, 126, "is not an executable file"}};
  for (const Case& each : cases) {
    const Outcome outcome = launch(each.arguments);
    EXPECT_EQ(outcome.status, each.status) << each.message;
    EXPECT_THAT(sorted_lines(outcome.err), testing::ElementsAre(HasSubstr(each.message)));
  }
}

TEST_F(Launch, RefusesABadTopologyFile) {
  write("topology.json", "{");
  const Outcome outcome = launch({"-n", "1"}, "echo ran");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr("topology.json"));
}

TEST_F(Launch, PrintsItsUsage) {
  const Outcome outcome = launch({"--help"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, HasSubstr("tutti_run -n N [OPTIONS] PROGRAM [ARGS...]"));
}

TEST_F(Launch, BindsEachRankNearItsVisibleGpu) {
  const std::vector<launcher::Cpus> cores = launcher::allowed_cores();
  if (cores.size() < 2) GTEST_SKIP() << "needs two cores";
  const std::string a = std::to_string(*cores[0].begin());
  const std::string b = std::to_string(*cores[1].begin());
  set_gpus({a, b});
  const auto bound = [&](const Words& options) {
    return sorted_lines(launch(options, "echo $RANK $(taskset -cp $$ | cut -d: -f2)").out);
  };
  EXPECT_EQ(bound({"-n", "2"}), (Words{"0 " + a, "1 " + b}));
  environment["CUDA_VISIBLE_DEVICES"] = "1,0";
  EXPECT_EQ(bound({"-n", "2"}), (Words{"0 " + b, "1 " + a}));
  EXPECT_EQ(bound({"-n", "1", "--no-bind"}),
            sorted_lines(run({"sh", "-c", "echo 0 $(taskset -cp $$ | cut -d: -f2)"}).out));
}

TEST_F(Launch, ReportsTheFirstFailureAndLetsTheOthersFinish) {
  const Outcome outcome = launch({"-n", "3", "--grace", "50"}, R"(
      if [ $RANK = 1 ]; then echo $$ >$FOLDER/pid; exit 7; fi
      until [ -s $FOLDER/pid ] && [ ! -e /proc/$(cat $FOLDER/pid) ]; do sleep 0.01; done
      echo finished; exit 9)");
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(outcome.out, "finished\nfinished\n");
  EXPECT_THAT(outcome.err,
              ContainsRegex("^tutti_run: rank 1 \\(pid [0-9]+\\) exited with status 7\n$"));
}

TEST_F(Launch, NamesTheSignalThatKilledARank) {
  const Outcome outcome = launch({"-n", "2"}, "[ $RANK = 0 ] || kill -9 $$");
  EXPECT_EQ(outcome.status, 137);
  EXPECT_THAT(outcome.err, ContainsRegex("rank 1 .* was killed by signal 9"));
}

TEST_F(Launch, SendsSigtermAndThenSigkillToARankThatStays) {
  const Outcome outcome = launch({"-n", "2", "--grace", "2"}, std::string(R"(
      if [ $RANK = 1 ]; then until [ -e $FOLDER/ready ]; do sleep 0.01; done; exit 3; fi
      trap 'echo term' TERM; touch $FOLDER/ready;)") + kIdle);
  EXPECT_EQ(outcome.status, 3);
  EXPECT_EQ(outcome.out, "term\n");
  EXPECT_THAT(outcome.err, ContainsRegex("sending SIGTERM to rank 0.*sending SIGKILL to rank 0"));
}

TEST_F(Launch, PassesOnSignalsThatEndTheJob) {
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    Process job(command({"-n", "2"}, "echo $$; exec sleep 100"), environment);
    const Words pids = await_lines(job, 2);
    job.signal(signal);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.status, 128 + signal);
    EXPECT_THAT(outcome.err, Not(HasSubstr("sending")));
    EXPECT_THAT(pids, Each(ResultOf(is_running, IsFalse())));
  }
}

TEST_F(Launch, CarriesOnAfterAUserSignal) {
  Process job(
      command({"-n", "2", "--grace", "0"},
              std::string("trap 'sleep 0.1; echo got $RANK; exit 0' USR1; echo up;") + kIdle),
      environment);
  await_lines(job, 2);
  job.signal(SIGUSR1);
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(sorted_lines(outcome.out), (Words{"got 0", "got 1", "up", "up"}));
}

TEST_F(Launch, LeavesNoGrandchildAfterSuccess) {
  const Outcome outcome = launch({"-n", "2"}, "setsid sleep 100 & echo $!");
  EXPECT_EQ(outcome.status, 0);
  ASSERT_EQ(sorted_lines(outcome.out).size(), 2);
  EXPECT_THAT(sorted_lines(outcome.out), Each(ResultOf(is_running, IsFalse())));
}

TEST_F(Launch, LeavesNothingWhenItIsKilled) {
  const Process job(command({"-n", "2", "--grace", "0.1"}, kFamily), environment);
  const Words pids = await_lines(job, 4);
  job.signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return std::ranges::none_of(pids, is_running); }));
}

TEST_F(Launch, LeavesNothingWhenItsSupervisorIsKilled) {
  Process job(
      command({"-n", "1", "--grace", "0.1"}, std::string("echo $PPID >$FOLDER/pid;") + kFamily),
      environment);
  const Words pids = await_lines(job, 2);
  kill(std::stoi(read("pid")), SIGKILL);
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.status, 137);
  EXPECT_THAT(outcome.err, StartsWith("tutti_run: the ranks' supervisor was killed"));
  EXPECT_THAT(pids, Each(ResultOf(is_running, IsFalse())));
}

}  // namespace
}  // namespace tutti::test
