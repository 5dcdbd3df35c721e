<?xml version="1.0" encoding="UTF-8"?>
<!-- The class path of Beam's job server with Spark embedded in it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>beam-jobs</groupId>
  <artifactId>spark-cluster</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <!-- The release that Beam's runner is compiled against. -->
    <spark.version>3.5.0</spark.version>
  </properties>

  <repositories>
    <!-- Spark's own poms add a mirror under this id. Only the user's repositories should be asked. -->
    <repository>
      <id>gcs-maven-central-mirror</id>
      <url>file:///dev/null</url>
      <releases><enabled>false</enabled></releases>
      <snapshots><enabled>false</enabled></snapshots>
    </repository>
  </repositories>

  <dependencyManagement>
    <dependencies>
      <!-- Spark's Jackson throughout: its Scala module refuses the newer one that Beam asks for. -->
      <dependency>
        <groupId>com.fasterxml.jackson</groupId>
        <artifactId>jackson-bom</artifactId>
        <version>2.15.2</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <!-- Beam's runner expects Spark to be provided. Listed first, Spark wins version conflicts. -->
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-core_2.12</artifactId>
      <version>${spark.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-streaming_2.12</artifactId>
      <version>${spark.version}</version>
    </dependency>
    <!-- The version must be that of the Python apache-beam package. -->
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-spark-3</artifactId>
      <version>2.77.0</version>
    </dependency>
  </dependencies>
</project>
