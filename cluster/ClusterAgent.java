import static net.bytebuddy.matcher.ElementMatchers.named;

import java.lang.instrument.Instrumentation;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import net.bytebuddy.agent.builder.AgentBuilder;
import net.bytebuddy.asm.Advice;
import org.apache.beam.vendor.grpc.v1p69p0.io.grpc.netty.NettyServerBuilder;

/**
 * Changes two things in Beam's Java servers for which they have no option. Byte Buddy is already
 * one of Beam's dependencies.
 */
public final class ClusterAgent {
  public static void premain(String arguments, Instrumentation instrumentation) {
    // Classes go by name, since a class literal would load one before it can be changed.
    new AgentBuilder.Default()
        .disableClassFormatChanges()
        .with(AgentBuilder.Listener.StreamWriting.toSystemError().withErrorsOnly())
        .type(named("org.apache.beam.vendor.grpc.v1p69p0.io.grpc.netty.NettyServerBuilder"))
        .transform(advice("forPort", "ClusterAgent$BindLoopback"))
        .type(named("org.apache.beam.sdk.util.construction.resources.PipelineResources"))
        .transform(advice("detectClassPathResourcesToStage", "ClusterAgent$StageNoJars"))
        .installOn(instrumentation);
  }

  private static AgentBuilder.Transformer advice(String method, String adviceClass) {
    return new AgentBuilder.Transformer.ForAdvice().advice(named(method), adviceClass);
  }

  /**
   * Beam's gRPC servers listen on every interface, whatever {@code --job-host} says. They have no
   * authentication, and the job service runs any command that it is sent.
   */
  static final class BindLoopback {
    @Advice.OnMethodExit
    static void exit(
        @Advice.Argument(0) int port, @Advice.Return(readOnly = false) NettyServerBuilder builder) {
      builder =
          NettyServerBuilder.forAddress(
              new InetSocketAddress(InetAddress.getLoopbackAddress(), port));
    }
  }

  /**
   * The job server uploads its whole class path with each job, which takes longer than a small job
   * does. Here every process has those jars already.
   */
  static final class StageNoJars {
    @Advice.OnMethodExit
    static void exit(@Advice.Return(readOnly = false) List<String> files) {
      files = new ArrayList<>();
    }
  }
}
