// The Go contenders of ci/bench. It speaks the line protocol of bench/peers.py.
//
// Usage: peers CONTENDER ADDRESS...
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	syncredis "github.com/go-redsync/redsync/v4/redis"
	syncrueidis "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"
)

const lease = 30 * time.Second

var background = context.Background()

// Takes all of these names, and returns what releases them.
type acquire func(names []string) (release func())

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// One connection gives the largest pipelines, which is quickest here.
func rueidisOptions(address string) rueidis.ClientOption {
	return rueidis.ClientOption{InitAddress: []string{address}, PipelineMultiplex: -1}
}

// Not a lock library: no renewal, no waiting and no word of a loss.
func bare(addresses []string) acquire {
	client := must(rueidis.NewClient(rueidisOptions(addresses[0])))
	remove := rueidis.NewLuaScript(
		`return redis.call("get", KEYS[1]) == ARGV[1] and redis.call("del", KEYS[1]) or 0`)
	stem := strconv.Itoa(os.Getpid()) + ":"
	var count atomic.Int64
	return func(names []string) func() {
		token := stem + strconv.FormatInt(count.Add(1), 10)
		check(client.Do(background, client.B().Set().Key(names[0]).Value(token).Nx().Px(lease).Build()).Error())
		return func() {
			if must(remove.Exec(background, client, names, []string{token}).AsInt64()) != 1 {
				panic("the lock was lost")
			}
		}
	}
}

// Its default is a majority of three keys, which buys nothing on one server.
func withRueidislock(addresses []string) acquire {
	locker := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   rueidisOptions(addresses[0]),
		KeyMajority:    1,
		KeyValidity:    lease,
		NoLoopTracking: true,
	}))
	return func(names []string) func() {
		_, cancel, err := locker.WithContext(background, names[0])
		check(err)
		return cancel
	}
}

func withRedislock(addresses []string) acquire {
	locker := redislock.New(redis.NewClient(&redis.Options{Addr: addresses[0], PoolSize: 256}))
	return func(names []string) func() {
		lock := must(locker.ObtainMulti(background, names, lease, nil))
		return func() { check(lock.Release(background)) }
	}
}

func withRedsync(addresses []string) acquire {
	var pools []syncredis.Pool
	for _, address := range addresses {
		client := must(rueidis.NewClient(rueidisOptions(address)))
		pools = append(pools, syncrueidis.NewPool(rueidiscompat.NewAdapter(client)))
	}
	locker := redsync.New(pools...)
	return func(names []string) func() {
		mutex := locker.NewMutex(names[0], redsync.WithExpiry(lease))
		check(mutex.Lock())
		return func() { must(mutex.Unlock()) }
	}
}

func cpuNs() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// Each worker has `members` names of its own.
func round(take acquire, workers, members int, span time.Duration) string {
	waits := make([][]time.Duration, workers)
	var running sync.WaitGroup
	cpuBefore, start := cpuNs(), time.Now()
	for worker := range workers {
		names := make([]string, members)
		for member := range names {
			names[member] = fmt.Sprintf("order:%d:%d", worker, member)
		}
		running.Go(func() {
			var own []time.Duration
			for began := time.Now(); began.Sub(start) < span || own == nil; began = time.Now() {
				release := take(names)
				own = append(own, time.Since(began))
				release()
			}
			waits[worker] = own
		})
	}
	running.Wait()
	var line strings.Builder
	fmt.Fprintf(&line, "round\t%d\t%d\t0", time.Since(start), cpuNs()-cpuBefore)
	for _, own := range waits {
		line.WriteByte('\t')
		for _, wait := range own {
			line.WriteString(strconv.FormatInt(int64(wait), 10) + ",")
		}
	}
	return line.String()
}

func main() {
	take := map[string]func([]string) acquire{
		"go-bare":     bare,
		"rueidislock": withRueidislock,
		"redislock":   withRedislock,
		"redsync":     withRedsync,
	}[os.Args[1]](os.Args[2:])
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		var members, workers int
		var span time.Duration
		must(fmt.Sscan(requests.Text(), &members, &workers, &span))
		runtime.SetDefaultGOMAXPROCS() // The process may have been moved to other cores.
		fmt.Println(round(take, workers, members, span))
	}
}
