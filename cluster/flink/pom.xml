<?xml version="1.0" encoding="UTF-8"?>
<!-- One class path for Flink's JobManager, its TaskManagers and Beam's job server. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>beam-jobs</groupId>
  <artifactId>flink-cluster</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <!-- Brings in Flink itself. The version must be that of the Python apache-beam package. -->
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-flink-1.20</artifactId>
      <version>2.77.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.16</version>
    </dependency>
  </dependencies>
</project>
