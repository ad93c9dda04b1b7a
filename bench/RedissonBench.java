import java.io.FileInputStream;
import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import javax.net.ssl.TrustManagerFactory;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * The loops of loops.py, for Redisson. Arguments: single|cluster|replica|tls, the URL, and the
 * replica's URL or the certificate authority's file.
 *
 * <p>A request is a line of tab-separated fields: {@code loop count nanoseconds counterFile}. The
 * reply is {@code round elapsedNs cpuNs jitMs}, then for each worker its waits in ns, each followed
 * by a comma. Any failure, a failed check included, ends the JVM.
 */
public final class RedissonBench {
  private static final int POOL_SIZE = 256;
  private static final long LEASE_S = 30;

  private interface Step<L> {
    /** Does one pair, and returns when its acquire ended. */
    long run(L lock) throws Exception;
  }

  private interface AsyncStep<L> {
    /** Does one pair, and calls {@code acquired} in between. */
    CompletionStage<Void> run(L lock, Runnable acquired);
  }

  private final RedissonClient client;
  private final long durationNs;
  private final List<LongStream.Builder> waits = new ArrayList<>();
  private long startNs;
  private long startCpuNs;
  private long startJitMs;

  private RedissonBench(RedissonClient client, long durationNs) {
    this.client = client;
    this.durationNs = durationNs;
  }

  public static void main(String[] args) {
    try {
      RedissonClient client = connect(args);
      RedissonClient rival = connect(args);
      client.getLock("java probe").lock();
      check(!rival.getLock("java probe").tryLock(), "a second client took a held lock");
      client.getLock("java probe").unlock();
      rival.shutdown(0, 5, TimeUnit.SECONDS);
      for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
        String[] request = input.nextLine().split("\t", -1);
        new RedissonBench(client, Long.parseLong(request[2]))
            .run(request[0], Integer.parseInt(request[1]), request[3]);
      }
    } catch (Throwable error) {
      die(error);
    }
    Runtime.getRuntime().halt(0);
  }

  private static <T> T die(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
    return null;
  }

  private static void check(boolean passed, String problem) {
    if (!passed) die(new AssertionError(problem));
  }

  private static RedissonClient connect(String[] args) throws Exception {
    Config config = new Config();
    if (args[0].equals("cluster")) {
      config.useClusterServers().addNodeAddress(args[1]).setMasterConnectionPoolSize(POOL_SIZE);
    } else if (args[0].equals("replica")) {
      config
          .useMasterSlaveServers()
          .setMasterAddress(args[1])
          .addSlaveAddress(args[2])
          .setMasterConnectionPoolSize(POOL_SIZE);
    } else {
      config.useSingleServer().setAddress(args[1]).setConnectionPoolSize(POOL_SIZE);
    }
    if (args[0].equals("tls")) config.setSslTrustManagerFactory(trusting(args[2]));
    return Redisson.create(config);
  }

  private static TrustManagerFactory trusting(String path) throws Exception {
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    try (InputStream file = new FileInputStream(path)) {
      store.setCertificateEntry(
          "ca", CertificateFactory.getInstance("X.509").generateCertificate(file));
    }
    TrustManagerFactory factory = TrustManagerFactory.getInstance("PKIX");
    factory.init(store);
    return factory;
  }

  private static long cpuNs() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }

  private static long jitMs() {
    return ManagementFactory.getCompilationMXBean().getTotalCompilationTime();
  }

  private void start() {
    startJitMs = jitMs();
    startCpuNs = cpuNs();
    startNs = System.nanoTime();
  }

  private LongStream.Builder newWorker() {
    waits.add(LongStream.builder());
    return waits.get(waits.size() - 1);
  }

  private RLock[] locks(int count, Function<Integer, String> name) {
    return IntStream.range(0, count).boxed().map(name).map(client::getLock).toArray(RLock[]::new);
  }

  private RPermitExpirableSemaphore[] semaphores(int count) {
    RPermitExpirableSemaphore[] made = new RPermitExpirableSemaphore[count];
    for (int number = 0; number < count; number++) {
      made[number] = client.getPermitExpirableSemaphore("permits:order:" + number);
      made[number].trySetPermits(1);
    }
    return made;
  }

  private void run(String loop, int count, String counterFile) throws Exception {
    switch (loop) {
      case "threads":
        threads(locks(count, number -> "order:" + number), RedissonBench::lockAndUnlock);
        break;
      case "tasks":
        tasks(locks(count, number -> "order:" + number), RedissonBench::lockAndUnlockAsync);
        break;
      case "permit_threads":
        threads(semaphores(count), RedissonBench::takeAndReturn);
        break;
      case "permit_tasks":
        tasks(semaphores(count), RedissonBench::takeAndReturnAsync);
        break;
      case "many":
        many(locks(count, number -> "order:" + number));
        break;
      case "one_name":
        try (FileChannel counter =
            FileChannel.open(
                Path.of(counterFile), StandardOpenOption.READ, StandardOpenOption.WRITE)) {
          threads(locks(count, number -> "hot"), lock -> increment(lock, counter));
        }
        break;
      case "refusals":
        client.getLock("taken").lock();
        threads(locks(count, number -> "taken"), RedissonBench::beRefused);
        client.getLock("taken").unlock();
        break;
      default:
        throw new IllegalArgumentException(loop);
    }
    StringBuilder reply = new StringBuilder("round\t");
    reply.append(System.nanoTime() - startNs).append('\t').append(cpuNs() - startCpuNs);
    reply.append('\t').append(jitMs() - startJitMs);
    for (LongStream.Builder worker : waits) {
      reply.append('\t');
      worker.build().forEach(waitNs -> reply.append(waitNs).append(','));
    }
    System.out.println(reply);
  }

  private static long lockAndUnlock(RLock lock) {
    lock.lock();
    long acquiredNs = System.nanoTime();
    lock.unlock();
    return acquiredNs;
  }

  private static CompletionStage<Void> lockAndUnlockAsync(RLock lock, Runnable acquired) {
    long owner = 1;
    return lock.lockAsync(owner).thenRun(acquired).thenCompose(nothing -> lock.unlockAsync(owner));
  }

  private static long takeAndReturn(RPermitExpirableSemaphore semaphore) throws Exception {
    String permit = semaphore.acquire(LEASE_S, TimeUnit.SECONDS);
    long acquiredNs = System.nanoTime();
    semaphore.release(permit);
    return acquiredNs;
  }

  private static CompletionStage<Void> takeAndReturnAsync(
      RPermitExpirableSemaphore semaphore, Runnable acquired) {
    return semaphore
        .acquireAsync(LEASE_S, TimeUnit.SECONDS)
        .thenCompose(
            permit -> {
              acquired.run();
              return semaphore.releaseAsync(permit);
            });
  }

  private static long increment(RLock lock, FileChannel counter) throws Exception {
    lock.lock();
    long acquiredNs = System.nanoTime();
    ByteBuffer value = ByteBuffer.allocate(Long.BYTES);
    counter.read(value, 0);
    counter.write(value.putLong(0, value.getLong(0) + 1).rewind(), 0);
    lock.unlock();
    return acquiredNs;
  }

  private static long beRefused(RLock lock) {
    check(!lock.tryLock(), "a second thread took a held lock");
    return System.nanoTime();
  }

  private <L> void threads(L[] locks, Step<L> step) throws InterruptedException {
    CyclicBarrier ready = new CyclicBarrier(locks.length, this::start);
    List<Thread> threads = new ArrayList<>();
    for (L lock : locks) {
      LongStream.Builder own = newWorker();
      Runnable work =
          () -> {
            try {
              ready.await();
              long beganNs = System.nanoTime();
              do {
                own.add(step.run(lock) - beganNs);
              } while ((beganNs = System.nanoTime()) - startNs < durationNs);
            } catch (Throwable error) {
              die(error);
            }
          };
      threads.add(new Thread(work));
    }
    threads.forEach(Thread::start);
    for (Thread thread : threads) thread.join();
  }

  private <L> void tasks(L[] locks, AsyncStep<L> step) {
    Semaphore ended = new Semaphore(0);
    start();
    for (L lock : locks) repeat(lock, step, newWorker(), ended);
    ended.acquireUninterruptibly(locks.length);
  }

  private <L> void repeat(L lock, AsyncStep<L> step, LongStream.Builder own, Semaphore ended) {
    long beganNs = System.nanoTime();
    if (beganNs - startNs >= durationNs) {
      ended.release();
      return;
    }
    step.run(lock, () -> own.add(System.nanoTime() - beganNs))
        .thenRun(() -> repeat(lock, step, own, ended))
        .exceptionally(RedissonBench::die);
  }

  private void many(RLock[] locks) {
    LongStream.Builder own = newWorker();
    start();
    for (long beganNs; (beganNs = System.nanoTime()) - startNs < durationNs; ) {
      forAll(locks, lock -> lock.tryLockAsync().thenAccept(won -> check(won, "a name was busy")));
      own.add(System.nanoTime() - beganNs);
      forAll(locks, RLock::unlockAsync);
    }
  }

  /** As many at once as there are connections: more would only time out in Redisson's queue. */
  private static void forAll(RLock[] locks, Function<RLock, CompletionStage<Void>> call) {
    Semaphore room = new Semaphore(POOL_SIZE);
    for (RLock lock : locks) {
      room.acquireUninterruptibly();
      call.apply(lock).thenRun(room::release).exceptionally(RedissonBench::die);
    }
    room.acquireUninterruptibly(POOL_SIZE);
  }
}
