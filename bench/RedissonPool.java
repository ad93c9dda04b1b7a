import io.netty.channel.EventLoopGroup;
import io.netty.channel.nio.NioEventLoopGroup;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.LockSupport;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.config.Config;

/**
 * pool_worker.py for Redisson, with the same input and output. Arguments: the URL, and how many
 * workers. A machine cannot hold a JVM for each, so each is a thread with a client of its own.
 */
public final class RedissonPool {
  public static void main(String[] args) throws Exception {
    EventLoopGroup netty = new NioEventLoopGroup();
    ExecutorService threads = Executors.newCachedThreadPool();
    List<RLock> locks = new ArrayList<>();
    while (locks.size() < Integer.parseInt(args[1])) {
      Config config = new Config().setEventLoopGroup(netty).setExecutor(threads);
      config.useSingleServer().setAddress(args[0]).setConnectionMinimumIdleSize(2);
      locks.add(Redisson.create(config).getLock("hot"));
    }
    try (Scanner input = new Scanner(System.in)) {
      while (input.hasNextLine()) {
        String[] shift = input.nextLine().replaceAll("[\\[\\]\"]", "").split(", ");
        List<Callable<String>> workers = new ArrayList<>();
        for (RLock lock : locks) workers.add(() -> work(lock, shift));
        long cpuBeforeNs = cpuNs();
        List<Future<String>> results = threads.invokeAll(workers);
        double cpuEachS = (cpuNs() - cpuBeforeNs) / 1e9 / locks.size();
        List<String> turns = new ArrayList<>();
        for (Future<String> one : results) turns.add("[" + one.get() + ", " + cpuEachS + "]");
        System.out.println(turns);
      }
    } catch (Exception error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  private static long cpuNs() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }

  private static void sleep(long spanNs) {
    long untilNs = System.nanoTime() + spanNs;
    for (; spanNs > 0; spanNs = untilNs - System.nanoTime()) LockSupport.parkNanos(spanNs);
  }

  private static String work(RLock lock, String[] shift) throws Exception {
    long endNs = Long.parseLong(shift[2]);
    long workNs = (long) (Double.parseDouble(shift[3]) * 1e9);
    long pauseNs = (long) (Double.parseDouble(shift[4]) * 1e9);
    List<Long> waitsNs = new ArrayList<>();
    long inTime = 0;
    long heldNs = 0;
    try (FileChannel counter =
        FileChannel.open(Path.of(shift[0]), StandardOpenOption.READ, StandardOpenOption.WRITE)) {
      sleep(Long.parseLong(shift[1]) - System.nanoTime());
      for (long askedNs; (askedNs = System.nanoTime()) < endNs || waitsNs.isEmpty(); ) {
        lock.lock();
        long wonNs = System.nanoTime();
        ByteBuffer value = ByteBuffer.allocate(Long.BYTES);
        counter.read(value, 0);
        sleep(workNs);
        counter.write(value.putLong(0, value.getLong(0) + 1).rewind(), 0);
        waitsNs.add(wonNs - askedNs);
        if (wonNs < endNs) {
          inTime++;
          heldNs += System.nanoTime() - wonNs;
        }
        lock.unlock();
        sleep(pauseNs);
      }
    }
    return waitsNs + ", " + inTime + ", " + heldNs;
  }
}
